"""Seeded random QNodes over PennyLane's operations, modifiers, measurements and transforms."""

from functools import partial

import numpy as np
import pennylane as qml
from scipy.stats import unitary_group

import wideqnn as wq

ANGLES = (
    lambda x, w, c: w,
    lambda x, w, c: x,
    lambda x, w, c: c,
    lambda x, w, c: 2 * w - c,
    lambda x, w, c: x * w + c,
    lambda x, w, c: (np.pi - x) * np.tanh(w),
    lambda x, w, c: w * np.arccos(x),
    lambda x, w, c: np.clip(w, -2, 3) + np.where(x > 0, c, w),
)


class Draw:
    """The random choices of one QNode, which are the same at each of its calls."""

    def __init__(self, seed, x, w):
        self.rng = np.random.default_rng(seed)
        self.x = x
        self.w = w

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def angle(self):
        x = self.x[self.rng.integers(3)]
        w = self.w[self.rng.integers(4)]
        return self.pick(ANGLES)(x, w, self.rng.uniform(-7, 7))

    def angles(self, *shape):
        return np.stack([self.angle() for _ in range(np.prod(shape))]).reshape(shape)

    def bits(self, count):
        return self.rng.integers(2, size=count)

    def unitary(self, wires):
        return unitary_group.rvs(2**wires, random_state=self.rng)

    def state(self, wires):
        return self.unitary(wires)[0]

    def letters(self, count, letters="XYZ"):
        return "".join(self.rng.choice(list(letters), count))

    def word(self, wires):
        chosen = self.rng.permutation(len(wires))[: self.rng.integers(1, 4)]
        factors = [self.pick([qml.X, qml.Y, qml.Z])(wires[place]) for place in chosen]
        return qml.prod(*factors)

    def hamiltonian(self, wires):
        with qml.QueuingManager.stop_recording():
            words = [self.word(wires) for _ in range(3)] + [qml.Identity(wires[0])]
            return self.pick([qml.dot, qml.Hamiltonian])(self.rng.normal(size=4), words)

    def hermitian(self, wires):
        matrix = self.unitary(len(wires))
        return qml.Hermitian(matrix + matrix.conj().T, wires)


def _block(weights, wires):
    qml.CRY(weights[0], wires)


def _plain(name):
    gate = getattr(qml, name)
    count = {"Rot": 3, "CRot": 3, "U3": 3, "U2": 2}.get(name, gate.num_params)
    count = count if isinstance(count, int) else 0
    return gate.num_wires, lambda d, q: gate(*[d.angle() for _ in range(count)], wires=q)


_PLAIN = """PauliX PauliY PauliZ Hadamard S T SX SWAP ISWAP SISWAP ECR CNOT CY CZ CH CSWAP CCZ Toffoli
RX RY RZ PhaseShift Rot U1 U2 U3 CRX CRY CRZ CRot ControlledPhaseShift CPhaseShift00 CPhaseShift01
CPhaseShift10 IsingXX IsingYY IsingZZ IsingXY PSWAP SingleExcitation SingleExcitationPlus
SingleExcitationMinus DoubleExcitation DoubleExcitationPlus DoubleExcitationMinus OrbitalRotation
FermionicSWAP QubitSum QubitCarry"""
ANY = 0  # an operation on as many wires as there are
# Each takes the draw and its wires.
UNITARIES = {name: _plain(name) for name in _PLAIN.split()} | {
    "Identity": (1, lambda d, q: qml.Identity(q)),
    "GlobalPhase": (1, lambda d, q: qml.GlobalPhase(d.angle(), wires=d.pick([q, ()]))),
    "MultiRZ": (ANY, lambda d, q: qml.MultiRZ(d.angle(), q[:7])),
    "PauliRot": (3, lambda d, q: qml.PauliRot(d.angle(), d.letters(3, "IXYZ"), q)),
    "PCPhase": (2, lambda d, q: qml.PCPhase(d.angle(), d.pick([1, 2, 3]), q)),
    "QubitUnitary": (2, lambda d, q: qml.QubitUnitary(d.unitary(2), q)),
    "DiagonalQubitUnitary": (2, lambda d, q: qml.DiagonalQubitUnitary(np.exp(1j * d.angles(4)), q)),
    "ControlledQubitUnitary": (
        3,
        lambda d, q: qml.ControlledQubitUnitary(d.unitary(1), q, control_values=d.bits(2).tolist()),
    ),
    "MultiControlledX": (
        ANY,
        lambda d, q: qml.MultiControlledX(
            [*q, "x"][: max(len(q[:10]), 2)], d.bits(len(q[:10]) - 1).tolist()
        ),
    ),
    "SpecialUnitary": (
        1,
        lambda d, q: qml.SpecialUnitary(d.pick([d.angles(3), d.rng.normal(size=3)]), q),
    ),
    "BlockEncode": (2, lambda d, q: qml.BlockEncode(d.unitary(1) / 2, q)),
    "IntegerComparator": (
        3,
        lambda d, q: qml.IntegerComparator(2, geq=bool(d.bits(1)[0]), wires=q),
    ),
    "Evolution": (3, lambda d, q: qml.evolve(d.pick([d.word, d.hamiltonian])(q), d.angle())),
    "Exp": (
        2,
        lambda d, q: qml.exp(d.pick([d.word, d.hamiltonian, d.hermitian])(q), 1j * d.angle()),
    ),
    "Prod": (2, lambda d, q: qml.RX(d.angle(), q[0]) @ qml.CRY(d.angle(), q) @ qml.S(q[1])),
    "ChangeOpBasis": (2, lambda d, q: qml.change_op_basis(qml.CH(q), qml.RY(d.angle(), q[1]))),
    "AngleEmbedding": (ANY, lambda d, q: qml.AngleEmbedding(d.angles(len(q)), q, d.letters(1))),
    "IQPEmbedding": (3, lambda d, q: qml.IQPEmbedding(d.angles(3), q, n_repeats=2)),
    "QAOAEmbedding": (3, lambda d, q: qml.QAOAEmbedding(d.angles(2), d.angles(1, 6), q)),
    "BasicEntanglerLayers": (ANY, lambda d, q: qml.BasicEntanglerLayers(d.angles(1, len(q)), q)),
    "StronglyEntanglingLayers": (
        3,
        lambda d, q: qml.StronglyEntanglingLayers(d.angles(1, 3, 3), q),
    ),
    "RandomLayers": (3, lambda d, q: qml.RandomLayers(d.angles(1, 4), q, seed=5)),
    "SimplifiedTwoDesign": (
        3,
        lambda d, q: qml.SimplifiedTwoDesign(d.angles(3), d.angles(1, 2, 2), q),
    ),
    "GateFabric": (4, lambda d, q: qml.GateFabric(d.angles(1, 1, 2), q, d.bits(4))),
    "ParticleConservingU1": (
        2,
        lambda d, q: qml.ParticleConservingU1(d.angles(1, 1, 2), q, d.bits(2)),
    ),
    "ParticleConservingU2": (
        2,
        lambda d, q: qml.ParticleConservingU2(d.angles(1, 3), q, d.bits(2)),
    ),
    "MERA": (4, lambda d, q: qml.MERA(q, 2, _block, 1, d.angles(5, 1))),
    "MPS": (3, lambda d, q: qml.MPS(q, 2, _block, 1, d.angles(2, 1))),
    "TTN": (4, lambda d, q: qml.TTN(q, 2, _block, 1, d.angles(3, 1))),
    "TwoLocalSwapNetwork": (3, lambda d, q: qml.templates.TwoLocalSwapNetwork(q, fermionic=True)),
    "ArbitraryStatePreparation": (2, lambda d, q: qml.ArbitraryStatePreparation(d.angles(6), q)),
    "ArbitraryUnitary": (2, lambda d, q: qml.ArbitraryUnitary(d.angles(15), q)),
    "MottonenStatePreparation": (2, lambda d, q: qml.MottonenStatePreparation(d.state(2), q)),
    "amplitudes in mid-circuit": (2, lambda d, q: qml.AmplitudeEmbedding(d.x, q, pad_with=0.0)),
    "a matrix of angles": (
        1,
        lambda d, q: qml.QubitUnitary(qml.Rot.compute_matrix(*d.angles(3)), q),
    ),
    "ApproxTimeEvolution": (
        3,
        lambda d, q: qml.ApproxTimeEvolution(d.hamiltonian(q), d.angle(), 2),
    ),
    "CommutingEvolution": (
        2,
        lambda d, q: qml.CommutingEvolution(
            qml.X(q[0]) @ qml.Y(q[1]) - 0.5 * qml.Y(q[0]) @ qml.X(q[1]), d.angle()
        ),
    ),
    "QDrift": (3, lambda d, q: qml.QDrift(d.hamiltonian(q), d.angle(), n=3, seed=1)),
    "TrotterProduct": (
        3,
        lambda d, q: qml.TrotterProduct(d.hamiltonian(q), d.angle(), 2, d.pick([1, 2])),
    ),
    "TrotterizedQfunc": (
        2,
        lambda d, q: qml.TrotterizedQfunc(
            d.angle(), qfunc=lambda t, wires: (qml.RX(t, wires[0]), qml.IsingZZ(t, wires)), wires=q
        ),
    ),
    "Permute": (3, lambda d, q: qml.Permute([q[1], q[2], q[0]], q)),
    "QFT": (ANY, lambda d, q: qml.QFT(q[:9])),
    "AQFT": (3, lambda d, q: qml.AQFT(1, q)),
    "QuantumPhaseEstimation": (
        3,
        lambda d, q: qml.QuantumPhaseEstimation(qml.RX(d.angle(), q[0]), estimation_wires=q[1:]),
    ),
    "GroverOperator": (3, lambda d, q: qml.GroverOperator(q)),
    "HilbertSchmidt": (2, lambda d, q: qml.HilbertSchmidt(qml.RZ(d.angle(), q[1]), qml.H(q[0]))),
    "LocalHilbertSchmidt": (
        2,
        lambda d, q: qml.LocalHilbertSchmidt(qml.RY(d.angle(), q[1]), qml.S(q[0])),
    ),
    "FlipSign": (3, lambda d, q: qml.FlipSign(d.bits(3).tolist(), q)),
    "BasisRotation": (2, lambda d, q: qml.BasisRotation(q, d.unitary(1))),
    "FABLE": (3, lambda d, q: qml.FABLE(d.rng.uniform(-1, 1, (2, 2)), q, tol=0)),
    "Select": (2, lambda d, q: qml.Select([qml.RX(d.angle(), q[0]), qml.T(q[0])], q[1:])),
    "PrepSelPrep": (2, lambda d, q: qml.PrepSelPrep(0.3 * qml.X(q[0]) - 0.6 * qml.Z(q[0]), q[1:])),
    "Qubitization": (2, lambda d, q: qml.Qubitization(0.3 * qml.X(q[0]) + qml.Y(q[0]), q[1:])),
    "Reflection": (2, lambda d, q: qml.Reflection(qml.IsingXX(d.angle(), q), d.angle())),
    "ControlledSequence": (3, lambda d, q: qml.ControlledSequence(qml.RX(d.angle(), q[0]), q[1:])),
    "AmplitudeAmplification": (
        2,
        lambda d, q: qml.AmplitudeAmplification(qml.IsingXX(d.angle(), q), qml.CZ(q), iters=2),
    ),
    "QROM": (3, lambda d, q: qml.QROM([[0, 1], [1, 1]], q[:1], q[1:], None)),
    "GQSP": (2, lambda d, q: qml.GQSP(qml.RX(d.angle(), q[0]), d.angles(3, 2), q[1])),
    "SelectPauliRot": (3, lambda d, q: qml.SelectPauliRot(d.angles(4), q[:2], q[2], d.letters(1))),
    "QSVT": (
        1,
        lambda d, q: qml.QSVT(qml.RX(d.angle(), q), [qml.RZ(d.angle(), q) for _ in range(3)]),
    ),
    "FermionicSingleExcitation": (3, lambda d, q: qml.FermionicSingleExcitation(d.angle(), q)),
    "FermionicDoubleExcitation": (
        4,
        lambda d, q: qml.FermionicDoubleExcitation(d.angle(), q[:2], q[2:]),
    ),
    "UCCSD": (4, lambda d, q: qml.UCCSD(d.angles(2), q, [q[:3]], [[q[:2], q[2:]]], d.bits(4))),
    "AllSinglesDoubles": (
        4,
        lambda d, q: qml.AllSinglesDoubles(d.angles(2), q, d.bits(4), [q[:2]], [q]),
    ),
    "kUpCCGSD": (4, lambda d, q: qml.kUpCCGSD(d.angles(1, 6), q, init_state=d.bits(4))),
    "PhaseAdder": (3, lambda d, q: qml.PhaseAdder(3, q)),
    "Adder": (3, lambda d, q: qml.Adder(5, q)),
    "Multiplier": (4, lambda d, q: qml.Multiplier(3, q[:2], work_wires=q[2:])),
    "OutAdder": (3, lambda d, q: qml.OutAdder(q[:1], q[1:2], q[2:])),
    "OutMultiplier": (3, lambda d, q: qml.OutMultiplier(q[:1], q[1:2], q[2:])),
    "ModExp": (5, lambda d, q: qml.ModExp(q[:1], q[1:3], 3, work_wires=q[3:])),
    "OutPoly": (3, lambda d, q: qml.OutPoly(lambda a: a * a + 1, [q[:1]], q[1:])),
    "SemiAdder": (4, lambda d, q: qml.SemiAdder(q[:1], q[1:3], q[3:])),
    "TemporaryAND": (3, lambda d, q: qml.TemporaryAND(q)),
}
STARTS = {
    "BasisState": (2, lambda d, q: qml.BasisState(d.bits(2), q)),
    "BasisEmbedding": (3, lambda d, q: qml.BasisEmbedding((d.x > 0).astype(int), q)),
    "StatePrep": (3, lambda d, q: qml.StatePrep(d.state(3), q)),
    "AmplitudeEmbedding": (
        2,
        lambda d, q: qml.AmplitudeEmbedding(d.x, q, pad_with=d.pick([0, 0.5])),
    ),
    "trained amplitudes": (2, lambda d, q: qml.AmplitudeEmbedding(d.angles(4), q, normalize=True)),
    "complex amplitudes": (1, lambda d, q: qml.StatePrep(np.exp(1j * d.angles(2)) / np.sqrt(2), q)),
    "unit amplitudes": (2, lambda d, q: qml.MottonenStatePreparation(d.w / np.linalg.norm(d.w), q)),
    "CosineWindow": (2, lambda d, q: qml.CosineWindow(q)),
    "MultiplexerStatePreparation": (2, lambda d, q: qml.MultiplexerStatePreparation(d.state(2), q)),
    "Superposition": (
        3,
        lambda d, q: qml.Superposition(np.array([0.6, 0.8]), np.eye(2, dtype=int), q[:2], q[2]),
    ),
    "QubitDensityMatrix": (1, lambda d, q: qml.QubitDensityMatrix(np.diag([0.3, 0.7]), q)),
}
MARKERS = {
    "Barrier": (2, lambda d, q: qml.Barrier(q)),
    "WireCut": (1, lambda d, q: qml.WireCut(q)),
    "Snapshot": (1, lambda d, q: qml.Snapshot()),
}
CHANNELS = {
    **{
        name: (1, lambda d, q, name=name: getattr(qml, name)(d.rng.random(), q))
        for name in "BitFlip PhaseFlip DepolarizingChannel AmplitudeDamping PhaseDamping".split()
    },
    "GeneralizedAmplitudeDamping": (
        1,
        lambda d, q: qml.GeneralizedAmplitudeDamping(*d.rng.random(2), q),
    ),
    "ResetError": (1, lambda d, q: qml.ResetError(*d.rng.random(2) / 2, q)),
    "ThermalRelaxationError": (
        1,
        lambda d, q: qml.ThermalRelaxationError(0.2, 1.0, d.pick([0.7, 1.5]), 0.3, q),
    ),
    "PauliError": (2, lambda d, q: qml.PauliError(d.letters(2), d.rng.random(), q)),
    "QubitChannel": (
        1,
        lambda d, q: qml.QubitChannel(list(d.unitary(2)[:, :2].reshape(2, 2, 2)), q),
    ),
}
_NOISE_MODEL = qml.NoiseModel(
    {qml.noise.op_in([qml.RY, qml.CNOT]): qml.noise.partial_wires(qml.AmplitudeDamping, 0.2)}
)
NOISE_TRANSFORMS = [
    partial(qml.add_noise, noise_model=_NOISE_MODEL),
    partial(qml.noise.insert, op=qml.PhaseDamping, op_args=0.1, position="end"),
]
TRANSFORMS = [
    *(
        getattr(qml.transforms, name)
        for name in """compile cancel_inverses commute_controlled merge_rotations single_qubit_fusion
        undo_swaps remove_barrier combine_global_phases unitary_to_rot merge_amplitude_embedding
        split_non_commuting split_to_single_terms diagonalize_measurements broadcast_expand
        convert_to_numpy_parameters match_relative_phase_toffoli""".split()
    ),
    qml.simplify,
    partial(qml.transforms.decompose, gate_set={"RX", "RY", "RZ", "CNOT", "GlobalPhase"}),
    partial(qml.noise.insert, op=qml.RX, op_args=0.3, position="all"),
    partial(qml.noise.fold_global, scale_factor=3),
    partial(
        qml.noise.mitigate_with_zne,
        scale_factors=[1, 3],
        folding=qml.noise.fold_global,
        extrapolate=qml.noise.richardson_extrapolate,
    ),
]


def _from_table(draw, table, wires, spare=0):
    """A random operation of a table, and the wires that it leaves free."""
    fitting = [
        entry for entry in table.values() if max(entry[0], 2 * (not entry[0])) <= len(wires) - spare
    ]
    width, build = draw.pick(fitting)
    shuffled = [wires[place] for place in draw.rng.permutation(len(wires))]
    width = width or len(wires) - spare
    return build(draw, shuffled[:width]), shuffled[width:]


def _modified(draw, wires):
    kind = draw.pick(["", "", "", "adjoint", "ctrl", "ctrl", "pow", "both"])
    controls = draw.rng.integers(1, 3) if kind in ("ctrl", "both") else 0
    op, free = _from_table(draw, UNITARIES, wires, controls)
    if kind in ("adjoint", "both"):
        op = qml.adjoint(op, lazy=draw.rng.random() < 0.8)
    if kind == "pow" and len(op.wires) <= 4:
        op = qml.pow(op, draw.pick([2, 3, -1, 0, 0.5, -1.3]))
    if controls:
        op = qml.ctrl(op, free[:controls], control_values=draw.bits(controls).tolist())
    return op


def _measurement(draw, wires, measured):
    chosen = [wires[place] for place in draw.rng.permutation(len(wires))[:3]]
    choices = [
        lambda: qml.expval(draw.word(chosen)),
        lambda: qml.expval(draw.hamiltonian(chosen)),
        lambda: qml.expval(draw.hermitian(chosen[:2])),
        lambda: qml.expval(qml.Projector(draw.bits(2), chosen[:2]) @ qml.Hadamard(chosen[2])),
        lambda: qml.probs(chosen[:2]),
        lambda: qml.probs(op=qml.X(chosen[0]) @ qml.Y(chosen[1])),
    ]
    if measured:
        choices += [
            lambda: qml.expval(2 * measured[0] - measured[-1]),
            lambda: qml.probs(op=measured),
        ]
    return draw.pick(choices)()


def _body(seed, wires, is_noisy, is_dynamic, x, w):
    draw = Draw(seed, x, w)
    if draw.rng.random() < 0.3:
        _from_table(draw, STARTS, wires)
    # Operations and measurements keep to a few of the wires, so that they meet.
    near = [wires[place] for place in draw.rng.permutation(len(wires))[:5]]
    for wire in wires:
        qml.RY(draw.rng.uniform(0.5, 2.5), wire)
        qml.RZ(draw.rng.uniform(0.5, 2.5), wire)
    measured = []
    for _ in range(draw.rng.integers(2, 5)):
        chance = draw.rng.random()
        if is_dynamic and len(measured) < 2 and (not measured or chance < 0.3):
            measured.append(qml.measure(draw.pick(near), reset=draw.rng.random() < 0.3))
        if measured and chance < 0.7:
            first, last = measured[0], measured[-1]
            condition = draw.pick([last, ~first, first & last, first + last == 1])
            with qml.QueuingManager.stop_recording():
                ops = [_modified(draw, near) for _ in range(2)]
            branches = [partial(qml.apply, op) for op in ops]
            qml.cond(condition, *branches[: draw.rng.integers(1, 3)])()
        elif is_noisy and chance < 0.5:
            _from_table(draw, CHANNELS, near)
        elif chance > 0.97:
            _from_table(draw, MARKERS, near)
        else:
            _modified(draw, wires if chance > 0.85 else near)
    return tuple(_measurement(draw, near, measured) for _ in range(draw.rng.integers(1, 3)))


def program(seed, width):
    """A function that imports the QNode, one that runs it, and a point to compare them at."""
    rng = np.random.default_rng([seed, 1])
    labels = [list(range(width)), [f"q{place}" for place in rng.permutation(width)]]
    wires = labels[int(rng.random() < 0.2)]
    is_noisy = width < 6 and rng.random() < 0.3
    is_dynamic = rng.random() < 0.25
    name = "default.mixed" if is_noisy else rng.choice(["default.qubit"] * 5 + ["lightning.qubit"])
    device = qml.device(str(name), wires=None if is_dynamic or rng.random() < 0.3 else wires)
    if is_noisy and rng.random() < 0.3:
        device = NOISE_TRANSFORMS[rng.integers(2)](device)

    def body(x, w):
        return _body(seed, wires, is_noisy, is_dynamic, x, w)

    node = qml.QNode(body, device, diff_method=None)
    for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
        choices = TRANSFORMS + NOISE_TRANSFORMS * 6 * is_noisy
        node = choices[rng.integers(len(choices))](node)
    given = qml.set_shots(node, 100) if rng.random() < 0.3 else node

    def source(theta, x):
        return np.hstack([np.ravel(leaf) for leaf in qml.pytrees.flatten(node(x, theta))[0]])

    point = rng.uniform(-7, 7, 4), rng.uniform(-1, 1, 3)
    return lambda: wq.from_pennylane(given, {"x": 3}, {"w": 4}), source, point
