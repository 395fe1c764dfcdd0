"""Networks from Qiskit circuits."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from wideqnn._circuit.observables import Observable
from wideqnn._errors import InputError
from wideqnn._extras import require
from wideqnn._interop.options import NetworkOptions
from wideqnn._interop.qiskit import neural_networks
from wideqnn._interop.qiskit.observables import read_observable
from wideqnn._interop.qiskit.reading import Reading
from wideqnn._models.function import ImportSource
from wideqnn._models.model import function_of
from wideqnn._models.network import Network

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit.circuit import Parameter
    from qiskit.quantum_info import SparseObservable, SparsePauliOp
    from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

Parameters: TypeAlias = "str | Parameter | Iterable[Parameters]"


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
    reading = Reading(circuit, *_bind(circuit, inputs, weights))
    program = reading.program
    if kind == "SamplerQNN":
        outputs: Any = neural_networks.sampled_outputs(qnn, circuit, reading.value_of_bit, program)
    else:
        outputs = program.closed_for(read_observable(observable, circuit))
    network = Network(reading.finished(), outputs, **options)
    if kind is not None:
        function_of(network).source = ImportSource(kind, held_weights)
    return network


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
