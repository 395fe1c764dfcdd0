"""Networks from Qiskit circuits."""

import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.expressions import ExpressionGraph, unpack
from wideqnn._circuit.observables import Observable, Term
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require
from wideqnn._interop.deferral import Deferral
from wideqnn._interop.options import NetworkOptions
from wideqnn._interop.qiskit import neural_networks
from wideqnn._interop.qiskit.angles import AngleTranslator
from wideqnn._interop.qiskit.circuits import CircuitReader
from wideqnn._interop.qiskit.gates import Claim
from wideqnn._interop.qiskit.observables import read_observable
from wideqnn._interop.verify import ImportCheck, is_small, trial_points
from wideqnn._models.function import ImportSource
from wideqnn._models.model import function_of
from wideqnn._models.network import Network

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit.circuit import Parameter
    from qiskit.quantum_info import SparseObservable, SparsePauliOp
    from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

Parameters: TypeAlias = "str | Parameter | Iterable[Parameters]"
_PROBES = 24


def from_qiskit(
    circuit: "QuantumCircuit | EstimatorQNN | SamplerQNN",
    inputs: "Parameters | None" = (),
    weights: "Parameters | None" = None,
    observable: "Observable | SparsePauliOp | SparseObservable | Sequence[SparsePauliOp]" = None,
    **options: Unpack[NetworkOptions],
) -> Network:
    """Import a Qiskit circuit or neural network, and check the import against it.

    Parameters
    ----------
    circuit : qiskit.QuantumCircuit, EstimatorQNN or SamplerQNN
        The source. A neural network brings its own inputs, weights and outputs, and may be wrapped
        in a `TorchConnector`, whose weights become the network's `imported_weights`.
    inputs : Parameter, ParameterVector, str or a list of these, optional
        The parameters that are features, or their names. The columns of X follow this order.
    weights : Parameter, ParameterVector, str or a list of these, optional
        Likewise for theta. By default they are the rest, in the order of `circuit.parameters`.
    observable : SparsePauliOp, SparseObservable, an observable of `Network` or a list, optional
        By default the sum of Z. On a transpiled circuit it refers to the qubits before
        transpiling, unless it is one of Qiskit's operators and as wide as the circuit.
    **options
        Options of `Network`, such as `init` and `budget`.

    Returns
    -------
    Network
        It gives the expectation values, or what the neural network's `forward` gives.

    Examples
    --------
    >>> import wideqnn as wq
    >>> from qiskit.circuit.library import real_amplitudes, z_feature_map
    >>> circuit = z_feature_map(3).compose(real_amplitudes(3, reps=1))
    >>> net = wq.from_qiskit(circuit, inputs="x", observable="Z0")
    >>> net.num_inputs, net.num_weights
    (3, 6)
    """
    qiskit = require("qiskit")
    qnn = neural_networks.unwrapped(circuit)
    held_weights = neural_networks.held_weights(circuit)
    kind = neural_networks.kind_of_network(qnn)
    if kind is not None:
        if inputs not in ((), None) or weights is not None or observable is not None:
            raise InputError(
                f"An {kind} has its own inputs, weights and outputs. To choose others, import its "
                ".circuit."
            )
        is_sampler = kind == "SamplerQNN"
        neural_networks.check_noiseless(qnn.sampler if is_sampler else qnn.estimator)
        circuit = neural_networks.sampled_circuit(qnn) if is_sampler else qnn.circuit
        inputs = qnn.input_params
        weights = qnn.weight_params
        observable = None if is_sampler else list(qnn.observables)
    elif not isinstance(circuit, qiskit.QuantumCircuit) or not circuit.num_qubits:
        raise InputError(
            f"from_qiskit needs a QuantumCircuit with qubits, an EstimatorQNN or a SamplerQNN, not "
            f"{circuit!r:.80}."
        )
    input_names, weight_names = _bind(circuit, inputs, weights)
    symbols = Circuit(1, input_names, weight_names)
    graph, _ = unpack(symbols.weights)
    names = [*weight_names, *input_names]
    angles = AngleTranslator(dict(zip(names, [*symbols.weights, *symbols.inputs], strict=True)))
    program = Deferral(circuit.num_qubits)
    reader = CircuitReader(qiskit, graph, angles, program)
    try:
        reader.read(circuit, range(circuit.num_qubits), circuit.clbits)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # an instruction's own methods may raise anything
        raise UnsupportedError(
            f"Cannot import some instruction of the circuit ({type(error).__name__}: "
            f"{error!s:.200}). Write it with standard gates."
        ) from error
    if kind == "SamplerQNN":
        outputs: Any = neural_networks.sampled_outputs(qnn, circuit, reader.value_of_bit, program)
    else:
        outputs = program.closed_for(read_observable(observable, circuit))
    imported = program.circuit(symbols)

    points = trial_points(graph, graph.terms_in(ours for _, ours in angles.translated))
    trials = [dict(zip(names, point.tolist(), strict=True)) for point in points]
    check = _checked_parts(qiskit, graph, points, trials, angles, reader.gates.claims)
    is_static = not reader.is_dynamic and program.num_qubits == circuit.num_qubits
    if is_static and is_small(circuit.num_qubits, program.block):
        is_noisy = any(applied.gate.is_channel for applied in program.block)
        _check_whole(qiskit, check, imported, circuit, trials[0], is_noisy)
    network = Network(imported, outputs, **options)
    if kind is not None:
        function_of(network).source = ImportSource(kind, held_weights)
    return network


def _checked_parts(
    qiskit: Any,
    graph: ExpressionGraph,
    points: list[Floats],
    trials: list[dict[str, float]],
    angles: AngleTranslator,
    claims: list[Claim],
) -> ImportCheck:
    check = ImportCheck(graph, points)
    for theirs, ours in angles.translated:
        numbers = [
            complex(theirs.bind_all({item: trial[item.name] for item in theirs.parameters}))
            for trial in trials
        ]
        real = [number.real if abs(number.imag) < 1e-12 else np.nan for number in numbers]
        check.angle(theirs, ours, real)
    check.finish()
    for operation, block, qubits, with_phase in claims:
        alone = qiskit.QuantumCircuit(len(qubits))
        alone.append(operation, alone.qubits)
        try:
            with warnings.catch_warnings(action="ignore"):
                matrices = [qiskit.quantum_info.Operator(_bound(alone, t)).data for t in trials]
        except Exception as error:
            raise UnsupportedError(
                f"The import cannot be checked, because Qiskit gives no matrix for {operation.name} "
                f"({error!s:.120}). Write it with standard gates."
            ) from error
        check.unitary(operation.name, block, qubits, matrices, with_phase=with_phase)
    return check


def _check_whole(
    qiskit: Any,
    check: ImportCheck,
    imported: Circuit,
    source: Any,
    trial: dict[str, float],
    is_noisy: bool,
) -> None:
    """Compare the two states on random products of Paulis."""
    info = qiskit.quantum_info
    unmeasured = source.copy_empty_like()
    for instruction in source.data:
        if not isinstance(instruction.operation, qiskit.circuit.Measure):
            unmeasured.append(instruction)
    try:
        with warnings.catch_warnings(action="ignore"):
            state = (info.DensityMatrix if is_noisy else info.Statevector)(
                _bound(unmeasured, trial)
            )
    except Exception:
        return  # Qiskit cannot simulate some instruction, and each has been checked alone already
    rng = np.random.default_rng(0)
    supports = [[qubit] for qubit in range(source.num_qubits) for _ in range(3)]
    supports += [
        rng.permutation(source.num_qubits)[:size].tolist() for size in rng.integers(2, 11, _PROBES)
    ]
    terms = [
        Term(1.0, "".join(rng.choice(list("XYZ"), len(qubits))), qubits) for qubits in supports
    ]
    expected = [state.expectation_value(info.Pauli(t.letters[::-1]), t.qubits).real for t in terms]
    check.whole(imported, [[term] for term in terms], np.array(expected))


def _bound(circuit: Any, trial: dict[str, float]) -> Any:
    return circuit.assign_parameters([trial[parameter.name] for parameter in circuit.parameters])


def _bind(circuit: Any, inputs: Any, weights: Any) -> tuple[list[str], list[str]]:
    """Names are unique within a circuit, and unlike positions they do not depend on sorting."""
    present = {parameter.name: parameter for parameter in circuit.parameters}

    def names_of(given: Any) -> list[str]:
        if isinstance(given, str):
            found = [name for name in present if name == given or name.startswith(given + "[")]
            if not found:
                raise InputError(
                    f"The circuit has no parameter {given!r}. It has {list(present)!r:.200}."
                )
            return found
        if isinstance(given, Iterable):
            return [name for item in given for name in names_of(item)]
        if not hasattr(given, "name"):
            raise InputError(
                f"inputs and weights take parameters or their names, not {given!r:.80}."
            )
        return [given.name]

    input_names = names_of(() if inputs is None else inputs)
    taken = set(input_names)
    weight_names = (
        [name for name in present if name not in taken] if weights is None else names_of(weights)
    )
    for role, names in (("inputs", input_names), ("weights", weight_names)):
        if names and not any(name in present for name in names):
            raise InputError(
                f"None of the {role}, such as {names[0]}, is a parameter of the circuit."
            )
    if both := taken.intersection(weight_names):
        raise InputError(f"The parameter {min(both)} is among both the inputs and the weights.")
    if unbound := set(present) - taken - set(weight_names):
        raise InputError(
            f"The parameter {min(unbound)} is neither an input nor a weight. List it or assign it."
        )
    return input_names, weight_names
