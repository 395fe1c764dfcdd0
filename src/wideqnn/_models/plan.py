"""What `Network.plan` returns."""

from dataclasses import dataclass, replace

from wideqnn._backends.cpu.costs import COSTS, SECONDS_PER_ANGLE, SECONDS_PER_POINT, SLOWNESS
from wideqnn._budget import format_bytes
from wideqnn._compile.planner import cost_of
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._models.evaluators import AnyEvaluator
from wideqnn._states.evaluator import StateEvaluator
from wideqnn._states.gpu_evaluator import GpuStateEvaluator

_ROWS_SHOWN = 8


@dataclass(frozen=True)
class PlanPart:
    """Tiles that are computed alike. `terms`, `qubits` and `operations` are for one tile."""

    engine: str
    order: str
    tiles: int
    terms: int
    qubits: int
    operations: int


@dataclass(frozen=True, repr=False)
class Plan:
    """How a network will be computed, as `Network.plan` returns it.

    Parameters
    ----------
    parts : tuple
        One entry for each shape of tile, the costliest first. A tile is a group of the observable's
        terms that are computed together. Each entry has `engine`, `order` (the engine's method) and
        `tiles`, and for one tile `terms`, `qubits` and `operations`.
    seconds : float
        The rough time for the value and gradient at one input among many, on one core or on the GPU.
    memory : int
        The working memory in bytes, beside the results.

    Examples
    --------
    >>> import wideqnn as wq
    >>> plan = wq.Network(wq.circuits.brickwork(qubits=1000, layers=4, inputs=8)).plan()
    >>> plan.engine, plan.seconds < 0.001
    ('pauli', True)
    """

    parts: tuple[PlanPart, ...]
    seconds: float
    memory: int

    @classmethod
    def of(cls, evaluator: AnyEvaluator) -> "Plan":
        """Describe an evaluator. This is how `Network.plan` makes a plan.

        Parameters
        ----------
        evaluator : Evaluator
            The internal object that computes a network.

        Returns
        -------
        Plan
            Its engines, time and memory.
        """
        if isinstance(evaluator, StateEvaluator):
            whole = evaluator.simulator.whole
            part = PlanPart(
                engine="dense",
                order=f"one {whole.order} for all outputs",
                tiles=1,
                terms=evaluator.num_outputs,
                qubits=whole.bits // (1 + whole.is_density),
                operations=int(evaluator.seconds / COSTS.seconds_per_operation / 2),
            )
            return cls((part,), SLOWNESS * evaluator.seconds, evaluator.working_bytes())
        if isinstance(evaluator, GpuStateEvaluator):
            return replace(cls.of(evaluator.evaluator), seconds=evaluator.seconds)
        parts = [
            PlanPart(
                engine=group.recipe.engine,
                order=group.recipe.order,
                tiles=len(group.labels),
                terms=group.terms,
                qubits=group.qubits,
                operations=group.recipe.operations,
            )
            for group in evaluator.groups
        ]
        parts.sort(key=lambda part: -part.tiles * part.operations)
        seconds = _seconds_here(evaluator) if evaluator.backend.name == "cpu" else evaluator.seconds
        return cls(tuple(parts), seconds, evaluator.working_bytes())

    @property
    def engine(self) -> str:
        """The engines in use, joined by "+", or "none" if the network is constant."""
        return "+".join(sorted({part.engine for part in self.parts})) or "none"

    @property
    def operations(self) -> int:
        """The operations for one input. Each is two multiplications and an addition."""
        return sum(part.tiles * part.operations for part in self.parts)

    def __repr__(self) -> str:
        microseconds = format(self.seconds * 1e6, ".2g" if self.seconds < 1e-5 else ",.0f")
        lines = [
            f"Plan: engine {self.engine}, {self.operations:,} operations and about "
            f"{microseconds} µs for each input, {format_bytes(self.memory)} of memory"
        ]
        lines += [
            f"  {part.tiles:,} × {part.terms:,} terms on {part.qubits:,} qubits: {part.engine}, "
            f"{part.order}, {part.operations:,} operations"
            for part in self.parts[:_ROWS_SHOWN]
        ]
        if len(self.parts) > _ROWS_SHOWN:
            lines.append(f"  and {len(self.parts) - _ROWS_SHOWN:,} more kinds of light cone")
        return "\n".join(lines)


def _seconds_here(evaluator: Evaluator) -> float:
    """For one point on this processor. Trees of tensors spend their time in BLAS, not in our loops."""
    trees = [group for group in evaluator.groups if group.recipe.engine == "tensor"]
    in_blas = COSTS.seconds_per_operation * cost_of(trees)
    factors = evaluator.program.factors
    angles = (factors.doubles(1, 2) - factors.doubles(1, 1)) / 2
    outside = SECONDS_PER_POINT + SECONDS_PER_ANGLE * angles
    return in_blas + SLOWNESS * (evaluator.seconds - in_blas + outside)
