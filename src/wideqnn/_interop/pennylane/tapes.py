"""One PennyLane tape: its start states, channels and mid-circuit measurements, and its results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.channels import readout_error
from wideqnn._circuit.expressions import ExpressionGraph, term_values, unpack
from wideqnn._circuit.observables import Term
from wideqnn._circuit.states import state_block
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.deferral import Deferral
from wideqnn._interop.outcomes import Outcome, combined
from wideqnn._interop.pennylane.measurements import Statistic
from wideqnn._interop.pennylane.operations import Operations, check_alike, is_state
from wideqnn._interop.pennylane.symbols import as_symbols, is_symbolic
from wideqnn._interop.verify import differs


class TapeReader:
    """Adds the operations of a tape to a program, on the qubits that `operations` gives its wires."""

    def __init__(
        self, qml: Any, graph: ExpressionGraph, operations: Operations, program: Deferral
    ) -> None:
        self._qml = qml
        self._graph = graph
        self._operations = operations
        self._program = program
        self._outcomes: dict[Any, Outcome] = {}
        self._deferred: dict[Any, Outcome] = {}

    def read(self, tape: Any, twins: Sequence[Any]) -> None:
        if any(len(twin.operations) != len(tape.operations) for twin in twins):
            raise UnsupportedError(
                "The QNode applies different gates from one call to the next. Seed whatever in "
                "it is random, and leave out transforms that decompose gates by their angles' "
                "values."
            )
        for op, *op_twins in zip(*(item.operations for item in (tape, *twins)), strict=True):
            try:
                self._add(op, op_twins)
            except (InputError, MemoryError):
                raise
            except Exception as error:  # an operation's own methods may raise anything
                raise UnsupportedError(
                    f"Cannot import the operation {op.name} ({type(error).__name__}: "
                    f"{error!s:.200}). Write it with rotations and fixed gates."
                ) from error

    def terms_on_qubits(self, terms: Sequence[Term]) -> list[Term]:
        return [term._replace(qubits=self._operations.qubits_of(term.qubits)) for term in terms]

    def terms_of_statistic(self, statistic: Statistic) -> list[Term]:
        if not self._outcomes:  # a transform has deferred the measurements, and left their wires
            for measurement in (item for value in statistic.values for item in value.measurements):
                if measurement not in self._deferred:
                    (qubit,) = self._operations.qubits_of(measurement.wires)
                    self._deferred[measurement] = self._program.measure(qubit)
        values = [self._outcome(value) for value in statistic.values]
        if statistic.bits is None:
            return self._program.terms_of(values[0])
        if any(value.has_processing for value in statistic.values):
            raise UnsupportedError("qml.probs takes plain measured bits, with no arithmetic.")
        bits = statistic.bits
        matches = combined(
            lambda *tables: np.all(np.broadcast_arrays(*map(np.equal, tables, bits)), 0), *values
        )
        return self._program.terms_of(matches)

    def misread(self, wires: Sequence[Any], chance: float) -> None:
        for qubit in self._operations.qubits_of(wires):
            self._program.apply(readout_error(chance, chance, qubit))

    def _add(self, op: Any, twins: Sequence[Any]) -> None:
        qml = self._qml
        check_alike(op, twins)
        if isinstance(op, qml.ops.Conditional):
            condition = self._outcome(op.meas_val)
            for twin in twins:
                if combined(np.not_equal, condition, self._outcome(twin.meas_val)).table.any():
                    raise differs(op.name)
            with self._program.when(condition):
                self._add(op.base, [twin.base for twin in twins])
        elif isinstance(op, qml.ops.MidMeasure):
            self._measure(op, twins)
        elif isinstance(op, qml.operation.Channel):
            self._add_channel(op, twins)
        elif type(op) is qml.QubitDensityMatrix and not is_symbolic(op.data[0]):
            self._operations.check_array(op.name, op.data[0], [twin.data[0] for twin in twins])
            self._replace_state(np.asarray(op.data[0]), self._operations.qubits_of(op.wires)[::-1])
        elif is_state(qml, op) and self._program.is_fresh(self._operations.qubits_of(op.wires)):
            self._prepare(op, twins)
        else:
            self._program.apply(self._operations.block(op, twins))

    def _measure(self, op: Any, twins: Sequence[Any]) -> None:
        if op.postselect is not None:
            raise UnsupportedError(
                "Postselection cannot be imported: it makes a result a quotient of two "
                "expectation values. Return the joint probabilities of the measured wire and "
                "the rest instead."
            )
        if any(twin.reset != op.reset for twin in twins):
            raise differs(op.name)
        (qubit,) = self._operations.qubits_of(op.wires)
        outcome = self._program.measure(qubit, collapses=True)
        self._outcomes.update(dict.fromkeys([op, *twins], outcome))
        if op.reset:
            self._program.reset(qubit)

    def _outcome(self, value: Any) -> Outcome:
        known = self._outcomes or self._deferred
        if not all(measurement in known for measurement in value.measurements):
            raise UnsupportedError("A measured value must come from qml.measure in this QNode.")
        bits = [known[measurement] for measurement in value.measurements]
        return combined(np.vectorize(value.processing_fn, otypes=[float]), *bits)

    def _add_channel(self, op: Any, twins: Sequence[Any]) -> None:
        if any(map(self._operations.varies, op.data)):
            raise UnsupportedError(f"The channel {op.name} must have fixed probabilities.")
        operators = as_symbols(op.kraus_matrices(), self._graph).numbers
        for twin in twins:
            if not np.allclose(twin.kraus_matrices(), operators):
                raise differs(op.name)
        self._program.channel(np.asarray(operators), self._operations.qubits_of(op.wires)[::-1])

    def _replace_state(self, density: Array, qubits: list[int]) -> None:
        if len(qubits) > 2 or not np.allclose(density, density.conj().T):
            raise UnsupportedError("A density matrix must be Hermitian, and on one or two wires.")
        chances, states = np.linalg.eigh(density)
        columns = (states * np.sqrt(np.maximum(chances, 0))).T
        operators = [np.outer(column, row) for column in columns for row in np.eye(len(density))]
        self._program.channel(np.array(operators), qubits)

    def _prepare(self, op: Any, twins: Sequence[Any]) -> None:
        amplitudes = as_symbols(_amplitudes(op), self._graph)
        normalize = normalizes(op)
        expected = [_amplitudes(twin) for twin in twins]
        if not normalize:
            try:
                self._operations.check_array(op.name, amplitudes, expected)
            except UnsupportedError:
                normalize = True  # A transform that merges normalised states drops their option.
        if normalize:  # PennyLane has normalised the twins, and the circuit does so when it runs.
            self._operations.check_array(op.name, amplitudes / np.linalg.norm(amplitudes), expected)
        real, imag = (unpack(part.real_part)[1] for part in (amplitudes.real, amplitudes.imag))
        self._program.initialize(
            lambda qubits: state_block(self._graph, real, imag, qubits, normalize),
            self._operations.qubits_of(op.wires)[::-1],
        )


def normalizes(op: Any) -> bool:
    options = op.hyperparameters
    return bool(options.get("normalize")) or options.get("pad_with") is not None


def _amplitudes(op: Any) -> Any:
    return op.data[0].toarray().ravel() if getattr(op, "is_sparse", False) else op.data[0]


class Domains:
    """Moves a trial point to where PennyLane accepts it: bits to 0 or 1, and states to length 1."""

    def __init__(
        self, qml: Any, graph: ExpressionGraph, tape: Any, unit_lengths: Sequence[Array]
    ) -> None:
        self._graph = graph
        self._bits = []
        self._states = [(terms, graph.leaves_below(terms)) for terms in unit_lengths]
        for op in tape.operations:
            while isinstance(op, qml.ops.SymbolicOp):
                op = op.base
            if op.data and is_symbolic(op.data[0]):
                terms = np.stack([unpack(part)[1] for part in as_symbols(op.data[0], graph).parts])
                if isinstance(op, qml.BasisState):
                    self._bits.append(
                        terms[(terms["node"] >= 0) & (terms["node"] < graph.num_leaves)]
                    )
                elif is_state(qml, op) and not normalizes(op):
                    self._states.append((terms, graph.leaves_below(terms)))

    def __call__(self, values: Floats, trial: int) -> None:
        for terms in self._bits:
            bits = (terms["node"] + trial) % 2
            values[terms["node"]] = (bits - terms["offset"]) / terms["scale"]
        moved = np.zeros(self._graph.num_leaves, bool)
        for terms, leaves in self._states:
            if not moved[leaves].any() and (length := np.linalg.norm(term_values(terms, values))):
                values[leaves] /= length
                moved[leaves] = True
