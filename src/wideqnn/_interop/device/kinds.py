"""Which of PennyLane's operations are translated whole, and how the others are taken apart.

Operations of one kind differ only in their wires and their angles, so a kind is translated once.
Only PennyLane's own classes have a kind, since another class may depend on anything.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.tensors import fixed_value, in_one_framework, numbers_of

_MOST_MATRIX_WIRES = 12


class Kind(NamedTuple):
    key: Hashable
    has_angles: bool = True  # otherwise the operation's data are part of the key


def _classes(names: str) -> list[type]:
    return [getattr(qml, name) for name in names.split()]


_PLAIN = {
    gate: Kind(gate)
    for gate in _classes(
        """Identity Barrier WireCut Snapshot GlobalPhase PauliX PauliY PauliZ Hadamard S T SX RX RY
        RZ Rot PhaseShift U1 U2 U3 CNOT CY CZ CH CRX CRY CRZ CRot ControlledPhaseShift CPhaseShift00
        CPhaseShift01 CPhaseShift10 SWAP ISWAP SISWAP PSWAP ECR IsingXX IsingYY IsingZZ IsingXY
        MultiRZ Toffoli CCZ CSWAP SingleExcitation SingleExcitationPlus SingleExcitationMinus
        DoubleExcitation DoubleExcitationPlus DoubleExcitationMinus OrbitalRotation FermionicSWAP
        QFT BasisState BasisEmbedding"""
    )
}
# Their gates follow from their options and their arguments' shapes, whatever the values.
_TEMPLATES = frozenset(
    _classes(
        """AngleEmbedding IQPEmbedding QAOAEmbedding BasicEntanglerLayers StronglyEntanglingLayers
        SimplifiedTwoDesign RandomLayers ArbitraryUnitary ArbitraryStatePreparation GateFabric
        ParticleConservingU1 ParticleConservingU2 AllSinglesDoubles UCCSD kUpCCGSD
        FermionicSingleExcitation FermionicDoubleExcitation ApproxTimeEvolution"""
    )
)
_CHANNELS = frozenset(
    _classes(
        """BitFlip PhaseFlip DepolarizingChannel AmplitudeDamping GeneralizedAmplitudeDamping
        PhaseDamping ResetError PauliError ThermalRelaxationError QubitChannel QubitDensityMatrix"""
    )
)
_MATRICES = (qml.QubitUnitary, qml.DiagonalQubitUnitary)
# The decompositions of these are not smooth in their data, or differ from their matrices.
_ONLY_BY_MATRIX = (*_MATRICES, qml.SpecialUnitary, qml.BlockEncode, qml.ops.Pow, qml.ops.Exp)
_PAULIS = (qml.X, qml.Y, qml.Z, qml.Identity)


def kind_of(op: Any) -> Kind | None:
    """The operation's kind, if it is translated whole."""
    cls: Any = type(op)
    if (kind := _PLAIN.get(cls)) is not None:
        return kind
    if cls is qml.PauliRot:
        return Kind((cls, op.hyperparameters["pauli_word"]))
    if cls in _TEMPLATES:
        if cls is qml.RandomLayers and not isinstance(op.hyperparameters["seed"], int | np.integer):
            return None
        try:
            return Kind((cls, op.wires.labels, _option_key(tuple(op.hyperparameters.items()))))
        except UnsupportedError:
            return None
    if cls in _CHANNELS or cls in _MATRICES:
        data = tuple(array_key(numbers_of(value, op.name)) for value in op.data)
        if op.batch_size is not None:
            raise UnsupportedError(f"{op.name} takes no batch.")
        return Kind((cls, data, op.hyperparameters.get("operators")), has_angles=False)
    if cls is qml.ops.Evolution and (terms := pauli_key(op.base)) is not None:
        return Kind((cls, op.wires.labels, terms))
    if isinstance(op, qml.ops.Adjoint | qml.ops.Controlled) and not is_noise(op.base):
        base = kind_of(op.base)
        values = tuple(op.control_values) if isinstance(op, qml.ops.Controlled) else None
        return base and Kind((values, base.key), base.has_angles)
    return None


def with_angles(op: Any, angles: Sequence[Any]) -> Any:
    """An operation of the same kind, with other angles."""
    if type(op) is qml.ops.Evolution:
        return qml.ops.Evolution(op.base, angles[0])
    if isinstance(op, qml.ops.Adjoint):
        return qml.ops.Adjoint(with_angles(op.base, angles))
    if isinstance(op, qml.ops.Controlled) and type(op) not in _PLAIN:
        base = with_angles(op.base, angles)
        return qml.ops.Controlled(base, op.control_wires, op.control_values)
    return qml.ops.functions.bind_new_parameters(op, angles)


def parts_of(op: Any, has_own_matrix: Callable[[Any], bool]) -> list[Any]:
    """Simpler operations with the same effect, for one that has no kind.

    `has_own_matrix` tells whether PennyLane's simulator applies an operation by its matrix. A
    decomposition may differ from that, if only by a phase, so ours are the simulator's choices.
    """
    if isinstance(op, qml.operation.Channel):
        return [qml.QubitChannel(op.kraus_matrices(), op.wires)]
    if isinstance(op, qml.ops.MidMeasure | qml.ops.Conditional | qml.Projector):
        raise UnsupportedError(f"{op.name} cannot stand here.")
    if not has_own_matrix(op):
        return _decomposition(op)
    if isinstance(op, qml.ops.Adjoint):
        return [qml.ops.Adjoint(part) for part in _parts_of_base(op)][::-1]
    if isinstance(op, qml.ops.Controlled):
        controls = (op.control_wires, op.control_values)
        return [qml.ops.Controlled(part, *controls) for part in _parts_of_base(op)]
    if isinstance(op, qml.ops.Pow) and isinstance(op.z, int):
        return [op.base if op.z > 0 else qml.ops.Adjoint(op.base)] * abs(op.z)
    if isinstance(op, qml.ops.Exp) and (evolution := _as_evolution(op)) is not None:
        return [evolution]
    is_pennylanes = type(op).__module__.startswith("pennylane.")
    if is_pennylanes and not isinstance(op, _ONLY_BY_MATRIX) and op.has_decomposition:
        return _decomposition(op)
    if not op.has_matrix or len(op.wires) > _MOST_MATRIX_WIRES:
        raise UnsupportedError(f"{op.name} has neither gates nor a small matrix.")
    for value in op.data:  # before the matrix is computed, which may be dear
        numbers_of(value, op.name)
    return [qml.QubitUnitary(op.matrix(), op.wires)]


def is_noise(op: Any) -> bool:
    return isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix)


def array_key(array: np.ndarray) -> Hashable:
    return array.shape, array.dtype.char, array.tobytes()


def pauli_key(operator: Any) -> tuple[tuple[Any, ...], tuple[complex, ...]] | None:
    """The words and coefficients of a sum of Paulis, if it is one and they are fixed numbers."""
    if (sentence := operator.pauli_rep) is None:
        return None
    coefficients = []
    for coefficient in sentence.values():
        if not isinstance(coefficient, float | int | complex):
            coefficient = fixed_value(coefficient)
            if coefficient is None or coefficient.ndim:
                return None
            coefficient = coefficient.item()
        coefficients.append(coefficient)
    return tuple(sentence), tuple(coefficients)


def _parts_of_base(op: Any) -> list[Any]:
    if is_noise(op.base):
        raise UnsupportedError(f"{op.name} is not a gate.")
    return parts_of(op.base, lambda base: base.has_matrix)


def _decomposition(op: Any) -> list[Any]:
    try:
        return list(op.decomposition())
    except Exception as error:  # an operation's own method may raise anything
        raise UnsupportedError(f"{op.name} cannot be decomposed into gates.") from error


def _as_evolution(op: Any) -> Any:
    """An exponential as a gate that has a kind, if it is known to be unitary."""
    if not (sentence := op.base.pauli_rep):
        return None
    is_real = not any("complex" in qml.math.get_dtype_name(c) for c in sentence.values())
    if type(op) is qml.ops.Evolution:
        if len(sentence) > 1 or not is_real:
            return None
        ((word, coefficient),) = sentence.items()
        time, coefficient = in_one_framework(op.data[0], coefficient)
        letters = "".join(word.get(wire, "I") for wire in op.wires)
        return qml.PauliRot(2 * time * coefficient, letters, op.wires)
    if not is_real or qml.math.is_abstract(op.coeff) or qml.math.any(qml.math.real(op.coeff) != 0):
        return None
    return qml.ops.Evolution(op.base, -qml.math.imag(op.coeff))


def _option_key(option: Any) -> Any:
    """A template's option. The coefficients of a Hamiltonian are among the template's data."""
    if option is None or isinstance(option, str | int | float | np.generic):
        return option
    if isinstance(option, tuple | list | range | qml.wires.Wires):
        return tuple(map(_option_key, option))
    if isinstance(option, type) and option in _PLAIN:
        return option
    if isinstance(option, _PAULIS):
        return type(option), option.wires.labels
    if isinstance(option, qml.ops.SProd):
        return type(option), _option_key(option.base)
    if isinstance(option, qml.ops.Sum | qml.ops.Prod):
        operands = option.ops if isinstance(option, qml.ops.LinearCombination) else option.operands
        return type(option), _option_key(operands)
    raise UnsupportedError(f"The option {option!r:.80} may change between calls.")
