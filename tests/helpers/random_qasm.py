"""Seeded random OpenQASM: what Qiskit writes in versions 2 and 3, and texts as people write them."""

import re
from contextlib import suppress

import numpy as np
from qiskit import qasm2, qasm3
from qiskit.circuit import library
from qiskit.quantum_info import Operator
from scipy.linalg import block_diag

import wideqnn as wq
from tests.helpers.random_qiskit import (
    Draw,
    applying,
    choosing,
    expectation,
    measuring,
    random_circuit,
    random_observable,
    resetting,
)
from tests.helpers.reference import QISKIT_GATES

# The text of an angle, and its value given the weights, the inputs and a number.
ANGLES = (
    ("{c!r}", lambda w, x, c: c),
    ("pi*{c!r}/2", lambda w, x, c: np.pi * c / 2),
    ("-3*pi/4", lambda w, x, c: -3 * np.pi / 4),
    ("2*sin({c!r})+1e-1", lambda w, x, c: 2 * np.sin(c) + 0.1),
    ("w{k}", lambda w, x, c: w),
    ("{c!r} - x[{j}] * w{k} / 2", lambda w, x, c: c - x * w / 2),
    ("arccos(x[{j}]) ** 2 + τ", lambda w, x, c: np.arccos(x) ** 2 + 2 * np.pi),
)
CONDITIONS = (
    ("c == 1", lambda bits: bits == 1),
    ("c == 2", lambda bits: bits == 2),
    ("c[0]", lambda bits: bits & 1),
    ("!c[1] && c[0] == true", lambda bits: bits == 1),
    ('c != "001"', lambda bits: bits != 1),
    ("(c[0] ^ c[1]) == 1", lambda bits: bits in (1, 2)),
    ("uint[3](c) >= 2 || 1 > 2", lambda bits: bits >= 2),
)
NAMES = {
    2: "layer output input bit angle box end stretch duration pragma for delay ctrl v".split(),
    3: "layer hidden v measure_x cnot".split(),
}
_SEPARATORS = ("\n", "\n", "\n", "\r\n", " ", "\n\n  ", " // a note; h q[0];\n", " /* x q[1]; */\n")


class Writer:
    """Writes statements, and for each the step that it stands for."""

    def __init__(self, draw, version, width, near):
        self._draw = draw
        self._version = version
        self._near = near
        self._split = int(draw.rng.integers(1, width))  # where the second register begins
        # Each gate's number of angles and of qubits, and its matrix given the angles.
        self._gates = {
            name: (
                len(gate.params),
                gate.num_qubits,
                lambda *a, g=gate: Operator(g.base_class(*a)).data,
            )
            for name, gate in QISKIT_GATES.items()
            if gate.num_qubits <= len(near)
        }
        self._defined = []
        self.sizes = {"q": self._split, "r": width - self._split}

    def qubit(self, index):
        return f"q[{index}]" if index < self._split else f"r[{index - self._split}]"

    def joined(self, texts):
        return "".join(text + self._draw.pick(_SEPARATORS) for text in texts)

    def definition(self):
        name = self._draw.pick([name for name in NAMES[self._version] if name not in self._defined])
        inner = self._draw.pick(
            [name for name, entry in self._gates.items() if entry[:2] == (1, 2)]
        )
        inner_matrix = self._gates[inner][2]
        phase = self._version == 3

        def matrix(t):
            turn = np.kron(library.RYGate(t / 2).to_matrix(), np.eye(2))
            return np.exp(0.3j * t * phase) * inner_matrix(1 - t) @ turn

        self._gates[name] = (1, 2, matrix)
        self._defined.append(name)
        ending = "gphase(0.3 * t); " * phase
        return f"gate {name}(t) a, b {{ ry(t / 2) b; barrier a; {inner}(1 - t) a, b; {ending}}}"

    def call(self):
        draw = self._draw
        name = draw.pick(
            self._defined if self._defined and draw.rng.random() < 0.3 else list(self._gates)
        )
        count, width, matrix_of = self._gates[name]
        angles = [self._angle() for _ in range(count)]
        text = name + (f"({','.join(text for text, _ in angles)})" if angles else "")
        changes = []
        for _ in range(draw.pick([0, 0, 1, 2]) if self._version == 3 else 0):
            word = draw.pick(
                ["inv", "pow(2)", "pow(-3)"] + ["ctrl", "negctrl"] * (width < len(self._near))
            )
            text = f"{word} @ {text}"
            changes.append(word)
            width += word.endswith("ctrl")
        order = draw.rng.permutation(self._near)[:width].tolist()

        def operators(values):
            matrix = matrix_of(*(value(values) for _, value in angles))
            for word in changes:
                if word.endswith("ctrl"):  # the control is the new low bit
                    on = np.diag([0, 1] if word == "ctrl" else [1, 0])
                    matrix = np.kron(matrix, on) + np.kron(np.eye(len(matrix)), np.eye(2) - on)
                else:
                    matrix = np.linalg.matrix_power(
                        matrix, -1 if word == "inv" else int(word[4:-1])
                    )
            return [matrix]

        operands = draw.pick([",", ", "]).join(map(self.qubit, order))
        return f"{text} {operands};", [applying(operators, order)]

    def statement(self, depth=0):
        draw = self._draw
        kinds = (
            ["call"] * 5
            + ["measure", "reset", "register"]
            + ["if"] * 3 * (depth < self._version - 1)
        )
        kind = draw.pick(kinds + ["for", "noise"] * (self._version == 3 and not depth))
        qubit = draw.pick(self._near)
        if kind == "call":
            return self.call()
        if kind == "measure":
            bit = int(draw.rng.integers(2))
            forms = ["measure {q} -> c[{b}];", "c[{b}] = measure {q};"][: self._version - 1]
            text = draw.pick(forms).format(q=self.qubit(qubit), b=bit)
            return text, [measuring(qubit, bit)]
        if kind == "reset":
            return f"reset {self.qubit(qubit)};", [resetting(qubit)]
        if kind == "register":
            return "sx q;", [applying([library.SXGate()], [each]) for each in range(self._split)]
        if kind == "noise":
            operators = [np.sqrt(0.8) * np.eye(2), np.sqrt(0.2) * block_diag(1, -1)]
            return f"\n#pragma braket noise phase_flip(0.2) {self.qubit(qubit)}\n", [
                applying(operators, [qubit])
            ]
        text, steps = self.statement(depth + 1)
        if kind == "for":
            return f"for int k in [0:2] {{ if (k != 1) {text} }}", steps * 2
        condition, test = draw.pick(CONDITIONS[: 2 if self._version == 2 else None])
        if self._version == 2 or draw.rng.random() < 0.5:
            return f"if ({condition}) " + (text if self._version == 2 else f"{{ {text} }}"), [
                choosing(test, steps)
            ]
        other_text, other_steps = self.statement(2)
        return f"if ({condition}) {{ {text} }} else\n{other_text}", [
            choosing(test, steps, other_steps)
        ]

    def _angle(self):
        draw = self._draw
        form, value = draw.pick(ANGLES[: 4 if self._version == 2 else None])
        k = int(draw.rng.integers(4))
        j = int(draw.rng.integers(3))
        c = float(draw.rng.uniform(-7, 7))
        return form.format(k=k, j=j, c=c), lambda values: value(
            *(sum(part[at : at + 1]) for part, at in zip(values, (k, j), strict=True)), c
        )


def _written(draw, version, width):
    near = draw.rng.permutation(width)[:5].tolist()
    writer = Writer(draw, version, width, near)
    if version == 2:
        texts = ["OPENQASM 2.0;", 'include "qelib1.inc";', "creg c[3];"]
        texts += [f"qreg {name}[{size}];" for name, size in writer.sizes.items()]
    else:
        texts = ["OPENQASM 3;", "input array[float[64], 3] x;", "bit[3] c;"]
        texts += [f"input float w{k};" for k in range(4)]
        texts += [f"qubit[{size}] {name};" for name, size in writer.sizes.items()]
    texts += [writer.definition() for _ in range(draw.rng.integers(3))]
    steps = []
    for qubit in range(width):
        angles = draw.rng.uniform(0.5, 2.5, 3).tolist()
        texts.append(f"U({','.join(map(repr, angles))}) {writer.qubit(qubit)};")
        steps.append(applying([library.UGate(*angles)], [qubit]))
    for _ in range(draw.rng.integers(3, 9)):
        text, more = writer.statement()
        texts.append(text)
        steps += more
    # After this, no measurement is a final one.
    texts += [f"rx(0.4) {writer.qubit(qubit)};" for qubit in near]
    steps += [applying([library.RXGate(0.4)], [qubit]) for qubit in near]
    return writer.joined(texts), steps, near


def _exported(draw, version, width):
    kinds = ["gate"] * 5 + ["reset", "idle"] + ["measure", "if", "switch", "for"] * (version == 3)
    while True:
        circuit, steps, near = random_circuit(draw, width, kinds)
        with suppress(Exception):  # Qiskit cannot export some of its gates
            text = (qasm2 if version == 2 else qasm3).dumps(circuit)
            # It writes an approximation of an evolution, and labels and complex numbers as angles.
            if not re.search(r"PauliEvolution|[0-9]j|\(\+|\([IXYZ]+\)", text):
                return text, steps, near


def program(seed, width):
    """A function that imports the text, one that simulates it, and a point to compare them at."""
    version = 2 + seed // 2 % 2
    draw = Draw(seed, is_bound=True)
    is_exported = draw.rng.random() < 0.3
    text, steps, near = (_exported if is_exported else _written)(draw, version, width)
    observable = random_observable(draw, width, near)
    terms = {}
    for letters, qubits, value in observable.to_sparse_list():
        key = " ".join(f"{letter}{qubit}" for letter, qubit in zip(letters, qubits, strict=True))
        terms[key] = terms.get(key, 0) + value.real
    is_free = version == 3 and not is_exported
    point = draw.rng.uniform(-7, 7, 4 * is_free), draw.rng.uniform(-1, 1, 3 * is_free)

    def source(theta, x):
        return expectation(steps, width, observable, {} if is_exported else (theta, x))

    return lambda: wq.from_qasm(text, "x" if is_free else (), terms), source, point
