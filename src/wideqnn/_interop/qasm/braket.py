"""Amazon Braket's dialect: its gates' names, and the pragmas that hold unitaries, noise and results."""

import ast
import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit.matrices import pauli_matrix, pauli_strings
from wideqnn._circuit.observables import Term
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.pauli_sums import terms_of_matrix

ALIASES = {
    "i": "id",
    "si": "sdg",
    "ti": "tdg",
    "v": "sx",
    "vi": "sxdg",
    "cv": "csx",
    "cnot": "cx",
    "ccnot": "ccx",
    "phaseshift": "p",
    "cphaseshift": "cp",
    "prx": "r",
    "xx": "rxx",
    "yy": "ryy",
    "zz": "rzz",
}
DEFINITIONS = """
gate cphaseshift00(t) a, b { x a; x b; cp(t) a, b; x a; x b; }
gate cphaseshift01(t) a, b { x a; cp(t) a, b; x a; }
gate cphaseshift10(t) a, b { x b; cp(t) a, b; x b; }
gate xy(t) a, b { rxx(-t / 2) a, b; ryy(-t / 2) a, b; }
gate pswap(t) a, b { swap a, b; rzz(t) a, b; gphase(t / 2); }
gate gpi(t) a { rz(-t) a; x a; rz(t) a; }
gate gpi2(t) a { r(pi / 2, t) a; }
gate ms(s, t, u) a, b { rz(-s) a; rz(-t) b; rxx(u) a, b; rz(s) a; rz(t) b; }
"""
_MOST_PROBABILITY_QUBITS = 12
_CALL = re.compile(r"(\w+)\s*\((.*)\)([^()]*)")
_FACTOR = re.compile(r"(\w+)\s*(?:\((.*)\))?([^()]*)")
_OBSERVABLES = {letter.lower(): pauli_matrix(letter) for letter in "IXYZ"}
_OBSERVABLES["h"] = (pauli_matrix("X") + pauli_matrix("Z")) / np.sqrt(2)
QubitReader = Callable[[str], list[int]]


def _paulis(chances: dict[str, float]) -> list[Array]:
    """Apply each of some products of Paulis with its chance, and else do nothing."""
    identity = "I" * len(next(iter(chances)))
    chances = {identity: max(1 - sum(chances.values()), 0.0), **chances}
    return [np.sqrt(chance) * pauli_matrix(letters) for letters, chance in chances.items()]


def _damping(gamma: float, toward_zero: float = 1.0) -> list[Array]:
    decay = np.array([np.diag([1, np.sqrt(1 - gamma)]), [[0, np.sqrt(gamma)], [0, 0]]])
    return [*np.sqrt(toward_zero) * decay, *np.sqrt(1 - toward_zero) * decay[:, ::-1, ::-1]]


_CHANNELS: dict[str, Callable[..., list[Array]]] = {
    "bit_flip": lambda p: _paulis({"X": p}),
    "phase_flip": lambda p: _paulis({"Z": p}),
    "pauli_channel": lambda x, y, z: _paulis({"X": x, "Y": y, "Z": z}),
    "depolarizing": lambda p: _paulis(dict.fromkeys("XYZ", p / 3)),
    "two_qubit_depolarizing": lambda p: _paulis(dict.fromkeys(pauli_strings(2)[1:], p / 15)),
    "two_qubit_dephasing": lambda p: _paulis(dict.fromkeys(("IZ", "ZI", "ZZ"), p / 3)),
    "amplitude_damping": lambda gamma: _damping(gamma),
    "generalized_amplitude_damping": _damping,
    "phase_damping": lambda gamma: _paulis({"Z": (1 - np.sqrt(1 - gamma)) / 2}),
    "kraus": lambda *operators: list(operators),
}


def operators_of(text: str, read_qubits: QubitReader) -> tuple[Array, list[int]]:
    """The Kraus operators of a unitary or noise pragma, and its qubits, the low bit first."""
    match = _CALL.fullmatch(text)
    if not match or (match[1] != "unitary" and match[1] not in _CHANNELS):
        raise UnsupportedError(f"Cannot read the pragma's {text:.60}.")
    qubits = read_qubits(match[3])[::-1]  # Braket lists the high bit first
    try:
        with np.errstate(invalid="raise"):
            function = _CHANNELS["kraus" if match[1] == "unitary" else match[1]]
            operators = np.array(function(*_literals(match[2])), complex)
    except (TypeError, ValueError, ArithmeticError):
        raise InputError(f"The pragma's {match[1]} has wrong arguments: {match[2]:.80}.") from None
    if not 0 < len(qubits) < 30 or operators.shape[1:] != (2 ** len(qubits),) * 2:
        raise InputError(f"The pragma's {match[1]} does not fit its {len(qubits)} qubits.")
    return operators, qubits


def outputs_of(text: str, read_qubits: QubitReader, used: list[int]) -> list[list[Term]]:
    """The terms of each number that a result pragma asks for. To Braket, `all` means the `used`."""
    kind, _, rest = text.partition(" ")
    if kind == "probability":
        qubits = used if rest.strip() in ("", "all") else read_qubits(rest)
        if len(qubits) <= _MOST_PROBABILITY_QUBITS:
            return [
                [Term(1.0, "".join(bits), qubits)] for bits in product("01", repeat=len(qubits))
            ]
    elif kind == "expectation":
        name, _, target = rest.partition(" ")
        if name in _OBSERVABLES and target.strip() == "all":
            return [terms_of_matrix(_OBSERVABLES[name], [qubit]) for qubit in used]
        return [_product([_factor(part.strip(), read_qubits) for part in rest.split("@")])]
    raise UnsupportedError(
        f"The result {text:.60} is neither an expectation value nor the probabilities of at most "
        f"{_MOST_PROBABILITY_QUBITS} qubits. Give from_qasm an observable."
    )


def _factor(text: str, read_qubits: QubitReader) -> list[Term]:
    match = _FACTOR.fullmatch(text)
    if match and match[1] in _OBSERVABLES and match[2]:
        return terms_of_matrix(_OBSERVABLES[match[1]], read_qubits(match[2]))
    if match and match[1] == "hermitian" and match[2]:
        try:
            matrix = np.array(_literals(match[2])[0], complex)
        except (TypeError, ValueError):
            raise InputError(f"Cannot read the matrix {match[2]:.80}.") from None
        return terms_of_matrix(matrix, read_qubits(match[3])[::-1])
    raise UnsupportedError(f"Cannot read the observable {text:.60}. Give from_qasm an observable.")


def _product(factors: Sequence[list[Term]]) -> list[Term]:
    terms = [Term(1.0, "", [])]
    for factor in factors:
        if len(terms) * len(factor) > 4**7:
            raise UnsupportedError(
                "The observable has too many terms. Give from_qasm an observable."
            )
        terms = [
            Term(a.coefficient * b.coefficient, a.letters + b.letters, [*a.qubits, *b.qubits])
            for a, b in product(terms, factor)
        ]
    if any(len(set(term.qubits)) < len(term.qubits) for term in terms):
        raise InputError("The observable names a qubit twice.")
    return terms


def _literals(text: str) -> list[Any]:
    """Numbers and nested lists of them, which but for `im` are written as in Python."""
    try:
        return list(ast.literal_eval("[" + re.sub(r"\s*im\b", "j", text) + "]"))
    except (SyntaxError, MemoryError, RecursionError) as error:
        raise ValueError from error
