"""What `Network.plan` returns."""

from dataclasses import dataclass

from wideqnn._budget import format_bytes
from wideqnn._evaluate.evaluator import Evaluator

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
    """How a network will be computed.

    `operations` and `seconds` are for the value and gradient at one input among many, the time
    being a rough figure for one core. `memory` is the working memory in bytes, beside the results.
    """

    parts: tuple[PlanPart, ...]
    seconds: float
    memory: int

    @classmethod
    def of(cls, evaluator: Evaluator) -> "Plan":
        parts = [
            PlanPart(
                g.recipe.engine,
                g.recipe.order,
                len(g.labels),
                g.terms,
                g.qubits,
                g.recipe.operations,
            )
            for g in evaluator.groups
        ]
        parts.sort(key=lambda part: -part.tiles * part.operations)
        return cls(tuple(parts), evaluator.seconds, evaluator.working_bytes())

    @property
    def engine(self) -> str:
        """The engines in use, joined by "+"; "none" if the network is constant."""
        return "+".join(sorted({part.engine for part in self.parts})) or "none"

    @property
    def operations(self) -> int:
        return sum(part.tiles * part.operations for part in self.parts)

    def __repr__(self) -> str:
        lines = [
            f"Plan: engine {self.engine}, {self.operations:,} operations and about "
            f"{self.seconds * 1e6:,.1f} µs for each input, {format_bytes(self.memory)} of memory"
        ]
        lines += [
            f"  {part.tiles:,} × {part.terms:,} terms on {part.qubits:,} qubits: {part.engine}, "
            f"{part.order}, {part.operations:,} operations"
            for part in self.parts[:_ROWS_SHOWN]
        ]
        if len(self.parts) > _ROWS_SHOWN:
            lines.append(f"  and {len(self.parts) - _ROWS_SHOWN:,} more shapes of tile")
        return "\n".join(lines)
