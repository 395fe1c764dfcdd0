"""The evaluator on the GPU. Results are left where theta is: on the GPU, or in NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats, moved_like, on_host
from wideqnn._backends.cpu.batch import Batch, Placement
from wideqnn._backends.cuda.dense import CudaDense
from wideqnn._backends.cuda.factors import CudaFactors
from wideqnn._backends.cuda.runtime import check_free, cupy, free_bytes, upload
from wideqnn._backends.cuda.sums import CudaSums
from wideqnn._backends.cuda.tapes import tape_executors
from wideqnn._budget import Budget
from wideqnn._compile.planner import Group
from wideqnn._compile.program import Program
from wideqnn._evaluate.cotangent import Cotangent, fixed
from wideqnn._evaluate.evaluator import Evaluator

_MOST_BATCH_DOUBLES = 1 << 28
_BATCH_SECONDS = 60.0  # of one core's time
_AGREEMENT = 1e-7  # far above rounding errors, and far below a fault


def check_against_cpu(found: Array, expected: Array) -> None:
    gap = np.abs(on_host(found) - expected).max(initial=0)
    if not gap <= _AGREEMENT * np.abs(expected).max(initial=1):
        raise RuntimeError(
            f"The GPU's result differs from the CPU's by {gap:.3g}. Use the device \"cpu\", and "
            "report this as a fault."
        )


class CudaEvaluator(Evaluator):
    """The first call of each kind is repeated on the CPU at its last point, and must agree."""

    _sums = CudaSums
    placed = staticmethod(upload)
    fewest_points = 1024

    def __init__(
        self, program: Program, groups: Sequence[Group], num_outputs: int, budget: Budget
    ) -> None:
        super().__init__(program, groups, num_outputs, budget)
        self._xp = cupy()
        self._factors = CudaFactors.of(program.factors)
        self._batch_limits = min(_MOST_BATCH_DOUBLES, free_bytes() // 64), _BATCH_SECONDS
        self._unchecked = {"values", "jacobian", "gradient"}

    def values(self, theta: Floats, X: Floats, scale: float = 1.0) -> Floats:
        values = super().values(upload(theta), upload(X), scale)
        self._check(
            "values", theta, X, lambda cpu, *at: [(values[-1:, -1:], cpu.values(*at, scale))]
        )
        return moved_like(theta, values)

    def jacobian(
        self, theta: Floats, X: Floats, scale: float = 1.0
    ) -> tuple[Floats, Floats, Floats]:
        results = super().jacobian(upload(theta), upload(X), scale)

        def pairs(cpu: Evaluator, *at: Any) -> Any:
            expected = cpu.jacobian(at[0], at[1], scale)
            return zip((own[-1:, -1:] for own in results), expected, strict=True)

        self._check("jacobian", theta, X, pairs)
        return (
            moved_like(theta, results[0]),
            moved_like(theta, results[1]),
            moved_like(theta, results[2]),
        )

    def gradient(
        self, theta: Floats, X: Floats, cotangent: Cotangent, scale: float = 1.0
    ) -> tuple[Floats, Floats, Floats]:
        def moved(values: Floats, members: slice, rows: slice) -> Floats:
            return upload(cotangent(moved_like(theta, values), members, rows))

        def pairs(cpu: Evaluator, *at: Any) -> Any:
            ones = fixed(np.ones((1, 1, self.num_outputs)))
            found = self.gradient(at[0], at[1], ones, scale)
            expected = cpu.gradient(at[0], at[1], ones, scale)
            return zip((results[0][-1:, -1:], *found[1:]), expected, strict=True)

        results = super().gradient(upload(theta), upload(X), moved, scale)
        self._check("gradient", theta, X, pairs)
        return (
            moved_like(theta, results[0]),
            moved_like(theta, results[1]),
            moved_like(theta, results[2]),
        )

    def _check(self, kind: str, theta: Floats, X: Floats, pairs: Callable[..., Any]) -> None:
        if kind not in self._unchecked or not len(theta) * len(X):
            return
        self._unchecked.discard(kind)
        cpu = self._on_cpu()
        try:
            for found, expected in pairs(cpu, on_host(theta[-1:]), on_host(X[-1:])):
                check_against_cpu(found, expected)
        except BaseException:
            self._unchecked.add(kind)
            raise

    def _on_cpu(self) -> Evaluator:
        return Evaluator(self.program, self.groups, self.num_outputs, self.budget)

    def _executors_for(self, taped: list[Placement], dense: list[Placement]) -> list[Any]:
        return [*tape_executors(taped), *(CudaDense(own, self.program.factors) for own in dense)]

    def _batch(self, members: int, inputs: int, height: int) -> Batch:
        points = members * inputs
        return Batch(cupy().empty(height * points), members, inputs, points, height)

    def _check_memory(self, size: float, what: str) -> None:
        super()._check_memory(size, what)
        check_free(size, what, "Use fewer rows at a time")
