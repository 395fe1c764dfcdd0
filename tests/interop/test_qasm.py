"""The OpenQASM reader and writer, against Qiskit and the reference parser."""

import numpy as np
import openqasm3
import pytest
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.circuit import Parameter, library
from qiskit.circuit.random import random_circuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Operator, Statevector

import wideqnn as wq
from tests.helpers.checks import OBSERVABLE, check_against_qiskit
from tests.helpers.reference import QISKIT_GATES, assert_close, random_case

TERMS = {"Y0 Z1 X2": 0.7, "Z3": -1.2, "X0 Z1": 0.4, "I": 0.3}  # OBSERVABLE
HEAD = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'
SPREAD = "".join(f"U({0.4 + k}, {0.9 * k}, 0.2) q[{k}];\n" for k in range(4))


NINE = ", ".join(f"r[{k}]" for k in range(9)) + ", q[0];"


def nested(first, body, depth):
    """Gates g0 to g<depth>, each of which calls the one before."""
    bodies = [first, *(body.format(f"g{k}") for k in range(depth))]
    return "".join(f"gate g{k} a {{ {own} }}" for k, own in enumerate(bodies))


def expected(circuit):
    return [
        Statevector(circuit.remove_final_measurements(inplace=False))
        .expectation_value(OBSERVABLE)
        .real
    ]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("dialect", [qasm2, qasm3])
def test_what_qiskit_writes(seed, dialect):
    circuit = random_circuit(4, 8, max_operands=4, measure=True, seed=seed)
    assert_close(wq.from_qasm(dialect.dumps(circuit), observable=TERMS)([]), expected(circuit))


def test_vectors_as_qiskit_names_them(tmp_path):
    features = library.zz_feature_map(4, reps=1)
    ansatz = library.efficient_su2(4, reps=1)
    circuit = features.compose(ansatz)
    path = tmp_path / "model.qasm"
    path.write_text(qasm3.dumps(circuit).replace("\n", "\r\n"), encoding="utf-8-sig")
    check_against_qiskit(
        wq.from_qasm(path, inputs="x", observable=TERMS),
        circuit,
        features.parameters,
        ansatz.parameters,
        OBSERVABLE,
    )


def test_a_loose_name_that_clashes_with_a_gate():
    circuit = QuantumCircuit(4)
    x = Parameter("x")
    a = Parameter("a")
    circuit.ry(x * 2 + a, 3)
    check_against_qiskit(
        wq.from_qasm(qasm3.dumps(circuit), "x", TERMS), circuit, [x], [a], OBSERVABLE
    )


PROGRAMS = {
    "modifiers": "inv @ s q[0]; ctrl @ rx(0.3) q[1], q[2];"
    "negctrl(2) @ h q[0], q[3], q[1]; pow(3) @ t q[2];"
    "ctrl @ inv @ swap q[2], q[0], q[1]; ctrl @ gphase(0.7) q[1]; pow(-2) @ sx q[3]; ctrl(2) @ "
    "p(0.4) q[0], q[1], q[2];",
    "definitions": "gate a(t) u, v { rx(t / 2) u; cx u, v; gphase(t); s v; }"
    "gate b(r, t) u, v, w { a(t + 2 * r) w, u; inv @ a(-t) u, v; }"
    "b(0.3, 1.7) q[0], q[1], q[2]; ctrl @ b(1.1, 0.2) q[3], q[2], q[1], q[0];",
    "broadcast": "h q; cx q[0:1], q[2:3]; rz(0.3) q[{0, 3}]; cy q[0], q[1:2:3]; ry(0.2) q[-1];",
    "integers": "rx(0x10 / 0b100 + 0o7) q[3 / 2]; ry(7 / 2.0) q[0]; h q[3:-1:2];",
    "ignored": "bit[4] c; /* two\nlines */ barrier q; delay[20ns] q[0]; // note\n"
    "rx(-pi / 3 + τ * 0.1) q[0]; c = measure q;",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_the_reference_parser(name):
    text = HEAD + "qubit[4] q;\n" + SPREAD + PROGRAMS[name]
    assert_close(wq.from_qasm(text, observable=TERMS)([]), expected(qasm3.loads(text)))


@pytest.mark.parametrize(
    "angle",
    [
        "-2 ** 2 / 3.0",
        "2 ** -1 ** 2",
        "2 ** 3 ** 0.5",
        "1.5 - 2 - 3 * -.5e-1",
        "1. / 2 / 3 + 1_0",
        "-(1 + 2) * +3 % 2",
    ],
)
def test_precedence_is_pythons(angle):
    assert_close(
        wq.from_qasm(f"qubit q; ry({angle}) q;", observable="X0")([]), [np.sin(eval(angle))]
    )


def test_loops_arrays_constants_registers_and_shadowing():
    text = """OPENQASM 3;
        const int n = 2;
        input array[float[64], n] x;
        input angle t;
        gate twist(t, x) a { ry(t * sin(x) ** 2) a; }
        qubit[n] a;
        qreg b[2];
        float half = t / 2;
        reset a;
        for int k in [0:n - 1] { twist(x[k], half) a[k]; cx a[k], b[n - 1 - k]; }
        for int k in {1, 0} rx(t + k) b[k];
    """
    openqasm3.parse(text)
    circuit = QuantumCircuit(4)
    t = Parameter("t")
    x = [Parameter("x0"), Parameter("x1")]
    for k in range(2):
        circuit.ry(x[k] * (t / 2).sin() ** 2, k)
        circuit.cx(k, 3 - k)
    for k in (1, 0):
        circuit.rx(t + k, 2 + k)
    check_against_qiskit(wq.from_qasm(text, "x", TERMS), circuit, x, [t], OBSERVABLE)


def test_casts_annotations_and_sets_of_floats():
    text = """const int n = 5; const int half = n / 2; qubit[n / 4] q;
        @note any words; (
        gate turn(t) a { ry(t / 2) a; }
        gate unused a { pow(0.5) @ x a; }
        turn(1) q;
        ry(half + int(7 / 2) + float(n) / 2 + floor(1.5) + ceiling(0.1) + 2 ** -1) q;
        for float t in {0.25, 1} ry(t / 2) q;
    """
    openqasm3.parse(text)
    angle = 0.5 + 2 + 3 + 2.5 + 1 + 1 + 0.5 + 0.625
    assert_close(wq.from_qasm(text, observable="X0")([]), [np.sin(angle)])
    text = "OPENQASM 2.0; qreg q[1]; ry(1 / 2) q;"
    assert_close(wq.from_qasm(text, observable="X0")([]), [np.sin(0.5)])


def test_physical_qubits_and_version_two():
    assert_close(wq.from_qasm("x $2; cx $2, $0;", observable=["Z0", "Z1"])([]), [[-1.0, 1.0]])
    text = 'OPENQASM 2.0; include "qelib1.inc"; qreg q[5]; creg c[5]; x q;'
    text += "c4x q[0],q[1],q[2],q[3],q[4]; ry(2^-1*ln(3)) q[4]; measure q -> c;"
    assert_close(wq.from_qasm(text, observable="Z4")([]), [np.cos(np.log(3) / 2)])


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, gate in QISKIT_GATES.items()
        if gate.num_qubits < 4 and name not in ("u", "u2", "u3")
    ],
)
def test_every_gate_keeps_its_global_phase_under_a_control(name):
    gate = QISKIT_GATES[name]
    angles = [0.3, 0.8, -1.1, 0.5][: len(gate.params)]
    qubits = ", ".join(f"q[{k}]" for k in range(gate.num_qubits + 1))
    text = HEAD + "qubit[4] q;\n" + SPREAD
    matrix = Operator(gate.base_class(*angles)).data
    circuit = qasm3.loads(text)
    circuit.unitary(
        np.kron(np.eye(len(matrix)), np.diag([1, 0])) + np.kron(matrix, np.diag([0, 1])),
        range(gate.num_qubits + 1),
    )
    text += f"ctrl @ {name}({', '.join(map(str, angles))}) {qubits};"
    assert_close(wq.from_qasm(text, observable=TERMS)([]), expected(circuit))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("bit c;\nwhile (c) x q[0];", "line 5.*no fixed number of iterations"),
        ("h q; bit c = measure q[0];\nrx(c * pi) q[1];", "line 5.*one if statement"),
        ("input float w; if (w > 0) x q[0];", "line 4.*cannot depend on an input"),
        ("bit[3] c; c = measure q;", "line 4.*2 qubits are measured into 3 bits"),
        ("pow(1 / 2) @ x q[0];", "line 4.*rounded"),
        ("ctrl(3 / 2) @ x q[0], q[1];", "line 4.*rounded"),
        ("input angle a; rx((a + a) / 2) q[0];", "line 4.*wraps"),
        ("input float w; angle a = w; rx(0.5 * a) q[0];", "line 4.*wraps"),
        ("input angle[4] a; rx(a) q[0];", "line 4.*rounded to 4 bits"),
        ("input int n; rx((n + 1) / 2) q[0];", "line 4.*quotient of a whole input"),
        ("rx(2 ^ 3) q[0];", r"line 4.*\*\*"),
        ("barrier q\nh q[0];", "line 4.*expected ';'"),
        ("bit c\nh q[0];", "line 4.*expected ';'"),
        ("pragma vendor.noise 0.1\n", "line 4.*pragma .* is not known"),
        ("#pragma braket noise drift(0.1) q[0]\n", "line 4.*drift"),
        ("#pragma braket noise bit_flip(1.5) q[0]\n", "line 4.*trace"),
        ("#pragma braket result variance z(q[0])\n", "line 4.*Give from_qasm an observable"),
        ("opaque v a; v q[0];", "line 4.*v is not defined"),
        ("h q[0];\nh q[1];\n\nrx(inf) q[0];", "line 7.*inf is not declared"),
        ("h q[0];\nh q[1];\ncx q[1],q[1];", "line 6.*distinct"),
        ("h q[0];\nh q[1];\nh q[2];", r"line 6.*q\[2\] is out of range"),
        ("qubit[6000000] r; h r; h r; h r;", "line 4.*unrolls.*memory budget"),
        ("for int k in [0:999999] h q[0];", "line 4.*unrolls"),
        ("mystery q[0];", "line 4.*mystery is not defined"),
        ("h q[2];", r"line 4.*q\[2\] is out of range"),
        ("h r;", "line 4.*no qubit register r"),
        ("rx(t) q[0];", "line 4.*t is not declared"),
        ("rx q[0];", "line 4.*1 angles and 1 qubits"),
        ("rx(1 / 0) q[0];", "line 4.*infinite"),
        ("cx q[0], q[0];", "line 4.*distinct"),
        ("h q[0]\nh q[1];", "line 4.*expected ';'"),
        ("pow(0.5) @ x q[0];", "line 4.*whole number"),
        ("ctrl @ U(1, 2, 3) q[0], q[1];", "line 4.*global phase"),
        ('include "/etc/passwd";', "line 4.*cannot include"),
        ("gate g a { g a; }", "line 4.*itself"),
        ("qubit[1000000000000] r;", "line 4.*may declare"),
        ("rx(" + "(" * 5000 + "1" + ")" * 5000 + ") q[0];", "line 4.*nest"),
        ("for int k in [0:99999999999] h q;", "line 4.*unrolls"),
        ("rx(1 / 2) q[0];", r"line 4.*Write 1\.0 / 2"),
        ("h q[-1 / 2];", "line 4.*rounded"),
        ("rx(٣) q[0];", "line 4.*expected a number"),
        ("h q[-3:1];", "line 4.*out of range"),
        ("ctrl(-1) @ x q[0], q[1];", "line 4.*controls"),
        ("pow @ x q[0];", "line 4.*0 arguments"),
        ("gate g a, a { h a; }", "line 4.*one name"),
        ("const int n = 1; const int n = 2;", "line 4.*twice"),
        ("for int k in [3] h q;", "line 4.*range"),
        ("/* " * 200_000, "line 4.*expected a name"),
        ("rx(__import__(1)) q[0];", "line 4.*no function"),
        ("gate f a { g a; } gate g a { f a; }", "line 4.*g is not defined"),
        ("input array[float, 1000000000000] w;", "line 4.*may declare"),
        ("rx(" + "1 + " * 5000 + "1) q[0];", "line 4.*too long"),
        ("for int k in [0:0] " * 200 + "h q;", "line 4.*nest"),
        (nested("h a;", "{} a;", 200) + "g200 q;", "line 4.*nest"),
        # Each of these would run for minutes if it were counted only as it ran.
        (nested("h a;", "pow(2) @ {} a;", 60) + "g60 q;", "line 4.*unrolls"),
        (nested("h a;", "{0} a; {0} a;", 15) + "qubit[9] r; ctrl(9) @ g15 " + NINE, "unrolls"),
        ("gate g(k) a { pow(k) @ h a; } gate f(k) a { pow(k) @ g(k) a; } f(9999) q;", "unrolls"),
        ("for int k in [0:1] " * 40 + "h q;", "line 4.*unrolls"),
        ("for int j in [0:999] for int k in [0:999] for int l in [0:999] h q;", "line 4.*unrolls"),
        ("qubit[100000] r; for int k in [0:99999] measure r;", "line 4.*unrolls"),
        ("for int k in [0:999999] rx(" + "k + " * 400 + "1) q;", "line 4.*unrolls"),
        (nested("h a;", "{0} a; {0} a;", 60) + "g60 q;", "unrolls"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_line(body, message):
    with pytest.raises(wq.InputError, match=message):
        wq.from_qasm(HEAD + "qubit[2] q;\n" + body)


@pytest.mark.parametrize(
    "text",
    ["qubit[9999] q;", "x $9999;", "qubit q; input array[float, 9999] w;", "pow(9999) @ x $0;"],
)
def test_a_budget_limits_what_is_read(text):
    with pytest.raises(wq.TooCostlyError, match="The circuit would take"):
        wq.from_qasm(text, budget=wq.Budget(memory=1e6))


@pytest.mark.parametrize("name", "output stretch bit duration input angle box end pragma".split())
@pytest.mark.parametrize("head", ["OPENQASM 2.0;", "/* a note */ OPENQASM 2.0;"])
def test_keywords_of_version_three_are_names_in_version_two(name, head):
    text = f"{head}\ngate {name} a {{ ry(1) a; }}\nqreg q[1];\n{name} q[0];\n{name} q;"
    assert_close(wq.from_qasm(text)([]), [np.cos(2)])
    with pytest.raises(wq.InputError, match=f"{name} is not defined"):
        wq.from_qasm(f"{head} qreg q[1]; {name} q[0];")


def test_teleportation_with_a_switch_and_a_reused_qubit():
    text = """OPENQASM 3; input float w; qubit[3] q; bit[2] c; int which;
        ry(w) q[0]; h q[1]; cx q[1], q[2]; cx q[0], q[1]; h q[0];
        c = measure q[0:1];
        reset q[0];
        which = c;
        switch (which) { case 0 { } case 1 { z q[2]; } case 2 { x q[2]; } default { y q[2]; } }
    """
    openqasm3.parse(text)
    net = wq.from_qasm(text, observable=["X2", "Z2", "Z0", "X1", None])
    assert_close(net([0.7]), [[np.sin(0.7), np.cos(0.7), 1, 0, 1 + np.cos(0.7)]])
    with pytest.raises(wq.InputError, match="qubit 3 is out of range"):
        wq.from_qasm(text, observable="Z3")


def test_a_final_measurement_leaves_the_observable_alone():
    text = "qubit q; bit c; h q; c = measure q;"
    assert_close(wq.from_qasm(text, observable="X0")([]), [1.0])
    assert_close(wq.from_qasm(text + "id q;", observable="X0")([]), [0.0])


def test_an_angle_wraps_as_its_type_says():
    assert_close(wq.from_qasm("qubit q; angle a = -pi; ry(a / 2) q;", observable="X0")([]), [1.0])


@pytest.mark.parametrize(
    ("body", "angle"),
    [
        ("angle[4] a = 7 * (pi / 8); ry(a / 2) q;", 3 * np.pi / 8),
        ("angle[4] a = 7 * (pi / 8); angle[4] b = pi / 8 * 2; ry(a / b) q;", 3),
        ("angle[4] a = 1.0; ry(a) q;", 3 * np.pi / 8),
        ("angle[2] a = -0.1; ry(a + 0.5) q;", 0.5),
        ("angle a = 3 * pi / 2; ry((a + a) / 2) q;", np.pi / 2),
        ("angle a = 3 * pi / 2; ry(3 * a / 2 + -a * 0.5) q;", np.pi / 2),
        ("for angle[3] a in {1.0, -1.0} ry(a / 2) q;", 3 * np.pi / 4),
        ("gate g(t) b { ry(t / 2) b; } angle[4] a = 7 * (pi / 8); g(a) q;", 7 * np.pi / 16),
        ("float[16] f = 0.1; ry(f) q;", float(np.float16(0.1))),
        ("input float w; ry((w / 0.1) % 1) q;", (0.3 / 0.1) % 1),
        ("input angle[32] w; ry(w / 2 + 2 * w - 1.5 * w) q;", 0.3),
    ],
)
def test_arithmetic_follows_the_types(body, angle):
    net = wq.from_qasm("qubit q; " + body, observable="X0")
    assert_close(net([0.3] * net.num_weights), [np.sin(angle)])


def test_a_delay_relaxes_its_qubit_as_in_qiskit():
    backend = GenericBackendV2(2, seed=0)
    circuit = QuantumCircuit(2)
    circuit.x([0, 1])
    circuit.delay(160_000, 0)
    timed = circuit.copy()
    timed.delay(30, 1, unit="us")
    for source, dialect in ((circuit, qasm2), (timed, qasm3)):
        nets = wq.from_qasm(dialect.dumps(source)), wq.from_qiskit(source)
        found, right = (net.with_noise(model=backend)([]) for net in nets)
        assert right > -1.9
        assert_close(found, right)


def test_a_memory_budget_raises_the_limit_on_unrolling():
    text = "qubit[500000] q; x q[0];"
    with pytest.raises(wq.TooCostlyError, match="unrolls"):
        wq.from_qasm(text)
    assert wq.from_qasm(text, budget=wq.Budget(memory=1e9)).num_qubits == 500_000


@pytest.mark.parametrize("seed", range(12))
def test_export(seed):
    case = random_case(seed, most_qubits=4)
    theta = np.array([0.3, -0.8, 1.1])
    x = np.array([0.5, -0.2])
    state = Statevector(case.twin(theta, x).states[0].T.ravel())
    assert state.equiv(qasm2.loads(case.circuit().to_qasm(theta, x, version=2)), rtol=0, atol=1e-10)
    assert state.equiv(qasm3.loads(case.circuit().to_qasm(theta, x)), rtol=0, atol=1e-10)
    text = case.circuit().to_qasm()
    openqasm3.parse(text)
    assert_close(wq.from_qasm(text, "x", case.observable)(theta, [x]), case.values(theta, [x]))
