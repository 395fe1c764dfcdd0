"""Batches on a back end that works on whole arrays, as the GPU does."""

from functools import cached_property

from wideqnn._arrays import Floats
from wideqnn._backends.protocol import ArrayBackend, Batch, Collector
from wideqnn._backends.tables import ArrayTableFiller
from wideqnn._evaluate.batches import Execute, Kind, Results, Span
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._evaluate.layout import BufferLayout


class ArrayBatches:
    """A `BatchRunner`. It always needs `execute`."""

    def __init__(self, layout: BufferLayout, backend: ArrayBackend) -> None:
        self._layout = layout
        self._backend = backend
        self._tables = ArrayTableFiller(layout.program.factors, backend)
        self._values = backend.collector(layout.value_sums())

    def run(
        self,
        kind: Kind,
        theta: Floats,
        X: Floats,
        scale: float,
        results: Results,
        cotangent: Cotangent | None,
        execute: Execute | None,
        span: Span,
    ) -> None:
        assert execute
        derivatives = kind != "values"
        batch = self._backend.batch(len(theta), len(X), self._layout.height(derivatives))
        partials = self._backend.xp.empty((2, self._tables.mixed.num_derived, batch.points))
        table = self._tables.fill(theta, X, partials if derivatives else None)
        execute(batch, table, derivatives, span)
        self._values.collect(batch, results[0].reshape(batch.points, -1), scale)
        if kind == "jacobian":
            self._collect_jacobian(batch, partials, scale, results)
        elif cotangent is not None:
            weights = cotangent(results[0], *span).reshape(batch.points, -1).copy()
            self._collect_gradient(batch, partials, scale, results, weights)

    def _collect_gradient(
        self, batch: Batch, partials: Floats, scale: float, results: Results, cotangent: Floats
    ) -> None:
        _, by_weights, by_inputs = results
        direct, mixed = self._gradient_collectors
        direct.collect(batch, by_weights, scale, cotangent, per_member=True)
        if not mixed.size:
            return
        formula = self._tables.mixed
        adjoints = self._backend.xp.zeros((batch.points, formula.num_rows))
        mixed.collect(batch, adjoints, scale, cotangent)
        of_weights, of_inputs = (
            pulled.reshape(batch.members, batch.inputs, pulled.shape[2])
            for pulled in formula.pull_back(partials, adjoints[:, None], bool(by_inputs.size))
        )
        by_weights[:, formula.weights] += of_weights.sum(axis=1)
        if of_inputs.size:
            by_inputs[:, formula.inputs] += of_inputs.sum(axis=0)

    def _collect_jacobian(
        self, batch: Batch, partials: Floats, scale: float, results: Results
    ) -> None:
        points = batch.points
        outputs = results[0].shape[2]
        by_weights, by_inputs = (
            result.reshape(points, outputs, result.shape[3]) for result in results[1:]
        )
        direct, mixed = self._gradient_collectors if outputs == 1 else self._jacobian_collectors
        direct.collect(batch, by_weights.reshape(points, outputs * by_weights.shape[2]), scale)
        if not mixed.size:
            return
        formula = self._tables.mixed
        adjoints = self._backend.xp.zeros((points, outputs, formula.num_rows))
        mixed.collect(batch, adjoints.reshape(points, -1), scale)
        of_weights, of_inputs = formula.pull_back(partials, adjoints, bool(by_inputs.size))
        by_weights[..., formula.weights] += of_weights
        if of_inputs.size:
            by_inputs[..., formula.inputs] = of_inputs

    @cached_property
    def _gradient_collectors(self) -> list[Collector]:
        return list(map(self._backend.collector, self._layout.derivative_sums(each_output=False)))

    @cached_property
    def _jacobian_collectors(self) -> list[Collector]:
        return list(map(self._backend.collector, self._layout.derivative_sums(each_output=True)))
