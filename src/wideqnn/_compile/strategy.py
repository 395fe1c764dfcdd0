"""Overrides of the planner's choices."""

from dataclasses import dataclass

from wideqnn._checks import whole_number
from wideqnn._errors import InputError


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """Choices that the planner makes itself unless they are forced here.

    `engine` is "pauli" or "dense"; `order`, for the Pauli tape, is "worldline" or "gate";
    `tile_size` is the most terms in a tile.
    """

    engine: str | None = None
    order: str | None = None
    tile_size: int | None = None

    def __post_init__(self) -> None:
        for name, known in (("engine", ("pauli", "dense")), ("order", ("worldline", "gate"))):
            if getattr(self, name) not in (None, *known):
                raise InputError(
                    f"{name} must be {' or '.join(map(repr, known))}, not {getattr(self, name)!r}."
                )
        if self.tile_size is not None:
            whole_number(self.tile_size, "tile_size", minimum=1)
