"""The gate table: every gate as Pauli rotations, controlled Paulis, swaps and channels.

The i-th letter of a step's `paulis` acts on the gate's i-th qubit. A rotation about the identity
is a global phase, which matters only once a gate is given controls.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import count, product
from math import pi
from typing import Any, NamedTuple

import numpy as np

LETTERS = "IXZY"  # a label's low bit is x and its high bit is z, so labels multiply by XOR
MATRICES = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}
MATRIX_NAMES = ("unitary", "controlled_unitary")  # Their steps are costly to read.


class Kind(IntEnum):
    """What a step does. The kinds after PREPARE arise only inside the engine."""

    ROTATION = 0  # exp(-i angle G / 2)
    CONTROL = 1  # -1 where both Paulis are -1. One of them is Z: ZZ is CZ, ZX is CX
    SWAP = 2
    DEPOLARIZE = 3  # X, Y and Z shrink by the value
    SHRINK = 4  # one Pauli shrinks by the value
    DAMP = 5  # Z becomes value * Z + (1 - value) * I
    PREPARE = 6  # a start state; its pieces' Paulis number its qubits
    QUARTER_TURN = 7  # rotations by multiples of π/2 are Cliffords
    HALF_TURN = 8
    THREE_QUARTER_TURN = 9
    TERM = 10  # one term of an observable
    OPAQUE = 11  # a gate of which only the qubits are known
    AVERAGE = 12  # a rotation averaged over its weight's distribution
    FULL_AVERAGE = 13  # the same, for a distribution that is uniform over the period
    JOINT_AVERAGE = 14  # one of several rotations that share a weight
    NEGATED_JOINT_AVERAGE = 15
    MATRIX = 16  # on the qubits with X, where those with Y are 1 and those with Z are 0


class Step(NamedTuple):
    """One primitive, whose angle or value is `scale * parameters[parameter] + offset`."""

    kind: Kind
    paulis: str
    parameter: int = -1
    scale: float = 0.0
    offset: float = 0.0


class Gate(NamedTuple):
    """A kind of gate, as the steps that make it up."""

    name: str
    num_qubits: int
    periods: tuple[float, ...]  # of each parameter, up to a global phase
    steps: Sequence[Step]
    detail: Any = None  # the matrix of a `unitary`, or the letters of a `pauli_rotation`

    @property
    def acting_steps(self) -> list[Step]:
        """The steps without the global phases."""
        return [step for step in self.steps if step.paulis.strip("I")]

    @property
    def is_channel(self) -> bool:
        steps = () if self.name in MATRIX_NAMES else self.steps
        return any(Kind.DEPOLARIZE <= step.kind <= Kind.DAMP for step in steps)


Steps = list[Step]


def _free(paulis: str, parameter: int = 0, scale: float = 1.0) -> Steps:
    return [Step(Kind.ROTATION, paulis, parameter, scale)]


def fixed(paulis: str, angle: float) -> Steps:
    return [Step(Kind.ROTATION, paulis, offset=angle)]


def _control(paulis: str) -> Steps:
    return [Step(Kind.CONTROL, paulis)]


def _hadamard(pattern: str) -> Steps:
    return phase(pattern.replace("H", "Z"), pi) + fixed(pattern.replace("H", "Y"), pi / 2)


def _controlled(axis: str, parameter: int = 0) -> Steps:
    return _free("I" + axis, parameter, 0.5) + _free("Z" + axis, parameter, -0.5)


def phase(paulis: str, angle: float = 0.0, parameter: int = -1) -> Steps:
    """The phase e^(i angle) where every Pauli is -1, expanded over the subsets of Paulis."""
    steps = []
    for subset in product(*({"I": None, letter: None} for letter in paulis)):
        size = len(subset) - subset.count("I")
        share = -2 * (-1) ** size / 2 ** (len(paulis) - paulis.count("I"))
        scale = share if parameter >= 0 else 0.0
        steps.append(Step(Kind.ROTATION, "".join(subset), parameter, scale, share * angle))
    return steps


def _exchange(sign: float, beta: float) -> Steps:
    mix = _free("XX", 0, 0.5) + _free("YY", 0, 0.5 * sign)
    return _free("ZI", 1, beta) + mix + _free("ZI", 1, -beta)


def _margolus(*parts: str) -> Steps:
    """Relative-phase Toffolis: Z and X strings stand for T and CX, lower case for inverses."""
    steps: Steps = []
    for part in parts:
        if "H" in part:
            steps += _hadamard(part)
        elif "X" in part:
            steps += _control(part)
        else:
            steps += phase(part.upper(), pi / 4 if part.isupper() else -pi / 4)
    return steps


def _gate(name: str, steps: Steps, *periods: float) -> Gate:
    return Gate(name, len(steps[0].paulis) if steps else 1, periods, tuple(steps))


_TURN = 2 * pi
_TWO_TURNS = 4 * pi
_U = phase("Z", parameter=2) + _free("Y", 0) + phase("Z", parameter=1)
_CU = phase("ZZ", parameter=2) + _controlled("Y") + phase("ZZ", parameter=1)

STANDARD_GATES = (
    _gate("id", []),
    *(_gate(axis.lower(), phase(axis, pi)) for axis in "XYZ"),
    _gate("h", _hadamard("H")),
    _gate("s", phase("Z", pi / 2)),
    _gate("sdg", phase("Z", -pi / 2)),
    _gate("t", phase("Z", pi / 4)),
    _gate("tdg", phase("Z", -pi / 4)),
    _gate("sx", phase("X", pi / 2)),
    _gate("sxdg", phase("X", -pi / 2)),
    *(_gate("r" + axes.lower(), _free(axes), _TURN) for axes in ("X", "Y", "Z")),
    *(_gate(name, phase("Z", parameter=0), _TURN) for name in ("p", "u1")),
    _gate("r", _free("Z", 1, -1) + _free("X") + _free("Z", 1), _TURN, _TURN),
    *(_gate(name, _U, _TURN, _TURN, _TURN) for name in ("u", "u3")),
    _gate(
        "u2", phase("Z", parameter=1) + fixed("Y", pi / 2) + phase("Z", parameter=0), _TURN, _TURN
    ),
    *(_gate("c" + axis.lower(), _control("Z" + axis)) for axis in "XYZ"),
    _gate("ch", fixed("IY", -pi / 4) + _control("ZZ") + fixed("IY", pi / 4)),
    _gate("cs", phase("ZZ", pi / 2)),
    _gate("csdg", phase("ZZ", -pi / 2)),
    _gate("csx", phase("ZX", pi / 2)),
    *(_gate("cr" + axis.lower(), _controlled(axis), _TWO_TURNS) for axis in "XYZ"),
    *(_gate(name, phase("ZZ", parameter=0), _TURN) for name in ("cp", "cu1")),
    _gate("cu", _CU + phase("ZI", parameter=3), _TWO_TURNS, _TURN, _TURN, _TURN),
    _gate("cu3", _CU, _TWO_TURNS, _TURN, _TURN),
    _gate("swap", [Step(Kind.SWAP, "XX")]),
    _gate(
        "iswap",
        [Step(Kind.SWAP, "XX"), *_control("ZZ"), *phase("ZI", pi / 2), *phase("IZ", pi / 2)],
    ),
    _gate("dcx", _control("ZX") + _control("XZ")),
    _gate(
        "ecr",
        fixed("ZI", pi / 2)
        + fixed("IX", pi / 2)
        + _control("ZX")
        + phase("XI", pi)
        + fixed("II", -pi / 2),
    ),
    *(_gate("r" + axes.lower(), _free(axes), _TURN) for axes in ("XX", "YY", "ZZ", "ZX")),
    _gate("xx_plus_yy", _exchange(1, 1), _TWO_TURNS, _TURN),
    _gate("xx_minus_yy", _exchange(-1, -1), _TWO_TURNS, _TURN),
    _gate("ccx", phase("ZZX", pi)),
    _gate("ccz", phase("ZZZ", pi)),
    _gate("cswap", _control("IXZ") + phase("ZZX", pi) + _control("IXZ")),
    _gate("rccx", _margolus("IIH", "IIZ", "IZX", "IIz", "ZIX", "IIZ", "IZX", "IIz", "IIH")),
    _gate("c3sx", phase("ZZZX", pi / 2)),
    _gate(
        "rcccx",
        _margolus("IIIH", "IIIZ", "IIZX", "IIIz", "IIIH")
        + _margolus("ZIIX", "IIIZ", "IZIX", "IIIz") * 2
        + _margolus("IIIH", "IIIZ", "IIZX", "IIIz", "IIIH"),
    ),
)

# A channel's parameters are the factors by which it shrinks Paulis.
_SHRINKS = [Step(Kind.SHRINK, axis, index, 1.0) for index, axis in enumerate("XYZ")]
DEPOLARIZE = _gate("depolarize", [Step(Kind.DEPOLARIZE, "Z", 0, 1.0)], 0.0)
PAULI_CHANNEL = _gate("pauli_channel", _SHRINKS, 0.0, 0.0, 0.0)
AMPLITUDE_DAMP = _gate(
    "amplitude_damp", [*_SHRINKS[:2], Step(Kind.DAMP, "Z", 2, 1.0)], 0.0, 0.0, 0.0
)
DAMPING_CHANNEL = _gate("kraus", [*_SHRINKS, Step(Kind.DAMP, "Z", 3, 1.0)], 0.0, 0.0, 0.0, 0.0)


def _pair_channel(name: str, before: Steps, after: Steps) -> Gate:
    """A two-qubit Pauli channel, from one-qubit steps alone.

    Between two controlled Paulis, a step on one qubit shrinks products of Paulis on both. These 15
    steps are independent, so together they can give each of the 15 products any positive factor.
    """
    frames = {"": "XI YI ZI IX IY IZ", "ZZ": "XI ZI IX IZ", "ZX": "XI ZI IX", "ZY": "XI ZI"}
    parameters = count()
    steps = list(before)
    for frame, axes in frames.items():
        control = _control(frame) if frame else []
        shrinks = [Step(Kind.SHRINK, axis, next(parameters), 1.0) for axis in axes.split()]
        steps += control + shrinks + control
    return _gate(name, steps + after, *[0.0] * (next(parameters) + len(before + after)))


def _damp_along(axis: str) -> Steps:
    """Shift X or Y as DAMP shifts Z."""
    about, angle = {"X": ("Y", -pi / 2), "Y": ("X", pi / 2)}[axis]
    return [*fixed(about, angle), Step(Kind.DAMP, "Z", 1, 1.0), *fixed(about, -angle)]


_PAIR_DAMPS = [Step(Kind.DAMP, "ZI", 15, 1.0), Step(Kind.DAMP, "IZ", 16, 1.0)]
PAIR_CHANNEL = _pair_channel("pair_channel", [], [])
PAIR_CHANNEL_THEN_DAMPING = _pair_channel("pair_channel_then_damping", [], _PAIR_DAMPS)
DAMPING_THEN_PAIR_CHANNEL = _pair_channel("damping_then_pair_channel", _PAIR_DAMPS, [])
# A bit is misread in whichever basis it is measured, so X, Y and Z all shrink and shift alike.
READOUT_ERROR = _gate(
    "readout_error",
    [*DEPOLARIZE.steps, *_damp_along("X"), *_damp_along("Y"), Step(Kind.DAMP, "Z", 1, 1.0)],
    0.0,
    0.0,
)
CHANNELS = (
    DEPOLARIZE,
    PAULI_CHANNEL,
    AMPLITUDE_DAMP,
    DAMPING_CHANNEL,
    PAIR_CHANNEL,
    PAIR_CHANNEL_THEN_DAMPING,
    DAMPING_THEN_PAIR_CHANNEL,
    READOUT_ERROR,
)
GLOBAL_PHASE = Gate("gphase", 0, (_TURN,), tuple(_free("", 0, -2.0)))

GATES = {gate.name: gate for gate in STANDARD_GATES}


@lru_cache(maxsize=4096)
def pauli_rotation(paulis: str) -> Gate:
    return Gate("pauli_rotation", len(paulis), (_TURN,), tuple(_free(paulis)), paulis)


def state_preparation(qubits: int, normalize: bool) -> Gate:
    """Its parameters are the real and the imaginary part of each amplitude in turn."""
    step = Step(Kind.PREPARE, "Z" * qubits, offset=float(normalize))
    return Gate("prepare_state", qubits, (0.0,) * (2 << qubits), (step,), (qubits, normalize))


def identity_of(gate: Gate) -> tuple[str, Any]:
    """A key that equal gates share."""
    if gate.name == "controlled_unitary":
        return gate.name, (gate.detail[0], gate.detail[1].tobytes())
    return gate.name, gate.detail.tobytes() if gate.name == "unitary" else gate.detail
