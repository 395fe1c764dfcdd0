"""Networks from PennyLane QNodes, by running them once on symbols."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._circuit.expressions import ExpressionGraph, unpack
from wideqnn._circuit.observables import Term, TermSum
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require
from wideqnn._interop.arguments import Shapes
from wideqnn._interop.deferral import Deferral, turned_qubits
from wideqnn._interop.options import NetworkOptions
from wideqnn._interop.pennylane.execution import Execution, TapeBatch, affine_map
from wideqnn._interop.pennylane.formula_check import check_formulas
from wideqnn._interop.pennylane.measurements import Statistic, outputs_of
from wideqnn._interop.pennylane.operations import Operations
from wideqnn._interop.pennylane.symbols import as_symbols, is_symbolic
from wideqnn._interop.pennylane.tapes import Domains, TapeReader
from wideqnn._interop.pennylane.tracing import Tracer, parameters_of
from wideqnn._interop.verify import (
    SINGLE_PRECISION_TOLERANCE,
    TOLERANCE,
    ImportCheck,
    differs,
    is_small,
    trial_points,
)
from wideqnn._models.function import ImportSource
from wideqnn._models.model import function_of
from wideqnn._models.network import Network

if TYPE_CHECKING:
    from pennylane import QNode
    from pennylane.qnn import TorchLayer


def from_pennylane(
    qnode: "QNode | TorchLayer",
    inputs: Shapes | None = None,
    weights: Shapes | None = None,
    *,
    arguments: Mapping[str, object] | None = None,
    **options: Unpack[NetworkOptions],
) -> Network:
    """Import a PennyLane QNode, and check the import against it.

    The QNode runs once on symbols. Its angles may use NumPy, PyTorch or JAX, but it must not branch
    on them. Its transforms, and those of its device, are applied. Its shots are ignored.

    Parameters
    ----------
    qnode : pennylane.QNode or pennylane.qnn.TorchLayer
        It must return expectation values, probabilities or one state. It may be wrapped in
        `jax.jit`, and in a `jax.vmap` over its rows.
    inputs : dict, optional
        The shape of each argument that holds features, for one row, with () for a number. A dict,
        list or tuple of shapes describes such an argument. A row of X is these arrays flattened in
        C order, in the dict's order.
    weights : dict, optional
        The same for the arguments that hold weights, which make up theta. A `TorchLayer` knows its
        own, and their values become the network's `imported_weights`.
    arguments : dict, optional
        Fixed values for any other arguments.
    **options
        Options of `Network`, such as `init` and `budget`.

    Returns
    -------
    Network
        It gives the QNode's results, laid end to end. If the QNode returns a state, the network's
        value is the sum of Z over that state's wires, and `state` gives the amplitudes.

    Examples
    --------
    >>> import pennylane as qml, wideqnn as wq
    >>> @qml.qnode(qml.device("default.qubit", wires=2))
    ... def node(x, w):
    ...     qml.AngleEmbedding(x, range(2))
    ...     qml.BasicEntanglerLayers(w, range(2))
    ...     return qml.expval(qml.Z(1))
    >>> net = wq.from_pennylane(node, inputs={"x": 2}, weights={"w": (1, 2)})
    >>> net([0.1, 0.2], [[0.3, 0.4]]).round(4)
    array([0.7602])
    """
    qml = require("pennylane", "pennylane==0.45.*")
    is_layer = "torch" in sys.modules and isinstance(qnode, qml.qnn.TorchLayer)
    layer = qnode if is_layer else None
    if layer is not None and weights is None:
        weights = {name: tuple(value.shape) for name, value in layer.qnode_weights.items()}
    qnode = _qnode_in(qml, qnode) if layer is None else layer.qnode
    for name, shapes in (("inputs", inputs), ("weights", weights), ("arguments", arguments)):
        if not isinstance(shapes, Mapping | None):
            raise InputError(
                f"{name} must be a dict whose keys are the QNode's arguments, not {shapes!r:.80}."
            )
    tracer = Tracer(qml, qnode, inputs or {}, weights or {}, arguments or {}, is_layer)
    network, _ = checked_import(qml, qnode, tracer, takes_states=True, **options)
    if layer is not None:
        held = _held_weights(layer, weights or {}, network.num_weights)
        function_of(network).source = ImportSource("TorchLayer", held)
    return network


def checked_import(
    qml: Any,
    qnode: Any,
    tracer: Tracer,
    takes_states: bool = False,
    **options: Unpack[NetworkOptions],
) -> tuple[Network, list[Floats]]:
    """The network, and the points at which it was checked: each is theta and then a row."""
    execution = Execution(qml, qnode)
    graph, _ = unpack(tracer.symbols.weights)
    with qml.QueuingManager.stop_recording():
        tape = tracer.symbolic_tape()
        points = trial_points(
            graph, _angles_of(tape, graph), Domains(qml, graph, tape, tracer.unit_lengths)
        )
        twin_tapes = [tracer.numeric_tape(point) for point in points]
        if takes_states:
            tape, *twin_tapes = (_without_state(qml, qnode, item) for item in (tape, *twin_tapes))
        check = ImportCheck(
            graph, points, SINGLE_PRECISION_TOLERANCE if tracer.may_round else TOLERANCE
        )
        # Some transforms reorder a tape in place.
        parameters = [parameters_of(item) for item in (tape, *twin_tapes)]
        batch = execution.batch_of(tape)
        twins = [execution.batch_of(twin) for twin in twin_tapes]
        program, outputs = _translate(qml, graph, check, execution, batch, twins)
        check.finish()
        check_formulas(tracer, parameters, points, check.tolerance)
        circuit = program.circuit(tracer.symbols)
        if is_small(program.num_qubits, program.block):
            is_noisy = any(isinstance(op, qml.operation.Channel) for t in batch.tapes for op in t)
            if (expected := execution.simulated(twins[0], is_noisy)) is not None:
                check.whole(circuit, outputs, expected)
    sums = [TermSum(terms) for terms in outputs]
    return Network(circuit, sums[0] if len(sums) == 1 else sums, **options), points


def _without_state(qml: Any, qnode: Any, tape: Any) -> Any:
    """A tape that returns only a state gets the default observable, the sum of Z over its wires."""
    kinds = [type(measurement) for measurement in tape.measurements]
    if kinds not in ([qml.measurements.StateMP], [qml.measurements.DensityMatrixMP]):
        return tape
    wires = tape.measurements[0].wires or qnode.device.wires or tape.wires
    return tape.copy(measurements=[qml.expval(qml.sum(*map(qml.Z, wires)))])


def _qnode_in(qml: Any, given: Any) -> Any:
    """The QNode under any jax.jit and jax.vmap, which leave the result for one row as it is."""

    def may_change_results(function: Any) -> bool:
        jax = sys.modules.get("jax")
        if jax is not None and isinstance(function, jax.stages.Wrapped):
            return False
        # Only the docstring tells the result of vmap from that of grad.
        is_jaxs = getattr(function, "__globals__", {}).get("__name__", "").startswith("jax.")
        return not (is_jaxs and str(function.__doc__).startswith("Vectorized version of"))

    if isinstance(qnode := inspect.unwrap(given, stop=may_change_results), qml.QNode):
        return qnode
    inner = inspect.unwrap(given, stop=lambda function: isinstance(function, qml.QNode))
    advice = " That wraps a QNode, and may change its results. Import the QNode itself."
    raise InputError(
        f"from_pennylane needs a QNode or a TorchLayer, not {given!r:.80}."
        + advice * isinstance(inner, qml.QNode)
    )


def _held_weights(layer: Any, weights: Shapes, count: int) -> Floats | None:
    """The layer's present weights as theta, if they are the ones that the network takes."""
    if not all(name in layer.qnode_weights for name in weights):
        return None
    tensors = (layer.qnode_weights[name].detach().cpu().double() for name in weights)
    theta = np.concatenate([np.empty(0), *(tensor.numpy().ravel() for tensor in tensors)])
    return theta if len(theta) == count else None


def _angles_of(tape: Any, graph: ExpressionGraph) -> Any:
    symbolic = [
        as_symbols(value, graph)
        for op in tape.operations
        for value in op.data
        if is_symbolic(value)
    ]
    return graph.terms_in(part for symbols in symbolic for part in symbols.parts)


def _translate(
    qml: Any,
    graph: ExpressionGraph,
    check: ImportCheck,
    execution: Execution,
    batch: TapeBatch,
    twins: list[TapeBatch],
) -> tuple[Deferral, list[list[Term]]]:
    """The gates and the outputs. Tapes with different gates get qubits of their own."""
    if any(len(twin.tapes) != len(batch.tapes) for twin in twins) or not batch.tapes:
        raise differs("its transforms")
    wires = _wire_labels(qml, execution.wires, batch.tapes)
    keys = [tuple(map(id, tape.operations)) for tape in batch.tapes]
    offsets = {key: place * len(wires) for place, key in enumerate(dict.fromkeys(keys))}
    program = Deferral(len(offsets) * len(wires))
    if len(offsets) > 1:
        program.refuse_device_noise("its transforms run several circuits side by side")
    readers: dict[object, TapeReader] = {}
    outputs: list[tuple[TapeReader, Any]] = []
    shapes: list[list[tuple[int, ...]]] = []
    for key, tape, *twin_tapes in zip(keys, *(b.tapes for b in (batch, *twins)), strict=True):
        if key not in readers:
            qubit_of = {wire: offsets[key] + place for place, wire in enumerate(wires)}
            operations = Operations(qml, graph, check, qubit_of, execution.takes_principal_roots)
            readers[key] = TapeReader(qml, graph, operations, program)
            readers[key].read(tape, twin_tapes)
            if execution.readout_error:
                readers[key].misread(wires, execution.readout_error)
        results = _results_of(qml, execution, tape)
        for twin in twin_tapes:
            if _comparable(results) != _comparable(_results_of(qml, execution, twin)):
                raise differs("its measurements")
        shapes.append([(len(result),) if len(result) > 1 else () for result in results])
        for output in (output for result in results for output in result):
            is_statistic = isinstance(output, Statistic)
            outputs.append(
                (readers[key], output if is_statistic else readers[key].terms_on_qubits(output))
            )
    observed = [term for _, output in outputs if isinstance(output, list) for term in output]
    program.close(turned_qubits(observed))
    sums = [
        reader.terms_of_statistic(output) if isinstance(output, Statistic) else output
        for reader, output in outputs
    ]
    matrix = affine_map(qml, [batch, *twins], shapes)
    return program, sums if matrix is None else [_combination(row, sums) for row in matrix]


def _results_of(qml: Any, execution: Execution, tape: Any) -> list[list[Any]]:
    """The outputs of each of the tape's measurements."""
    if not tape.measurements:
        raise InputError("The QNode must return a measurement, such as qml.expval(qml.Z(0)).")
    for measurement in tape.measurements if execution.readout_error else ():
        observable = measurement.obs
        is_local = (
            observable is None or observable.pauli_rep is not None or len(observable.wires) == 1
        )
        if measurement.mv is not None or not is_local:
            raise UnsupportedError(
                f"With readout_prob, the measurement {measurement!r:.80} must be of Paulis or of "
                "probabilities on wires."
            )
    needs_wires = not all(measurement.wires for measurement in tape.measurements)
    all_wires = execution.all_wires(tape) if needs_wires else None
    return [outputs_of(qml, measurement, all_wires) for measurement in tape.measurements]


def _comparable(results: list[list[Any]]) -> list[Any]:
    return [
        output.bits
        if isinstance(output, Statistic)
        else [(np.float32(c), *rest) for c, *rest in output]
        for result in results
        for output in result
    ]


def _combination(row: Sequence[float], sums: list[list[Term]]) -> list[Term]:
    """A linear combination of outputs, plus the row's last entry."""
    return [
        term._replace(coefficient=share * term.coefficient)
        for share, terms in zip(row, [*sums, [Term(1.0, "", [])]], strict=True)
        if share
        for term in terms
    ]


def _wire_labels(qml: Any, device_wires: Any, tapes: Sequence[Any]) -> list[Any]:
    if device_wires is not None:
        return list(device_wires)
    labels = list(qml.wires.Wires.all_wires([tape.wires for tape in tapes])) or [0]
    are_numbers = all(isinstance(label, int | np.integer) for label in labels)
    return sorted(labels) if are_numbers else labels
