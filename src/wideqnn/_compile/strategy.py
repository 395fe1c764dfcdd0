"""Overrides of the planner's choices."""

from dataclasses import dataclass
from typing import Literal, get_args

from wideqnn._checks import whole_number
from wideqnn._errors import InputError

EngineName = Literal["pauli", "dense", "tensor", "truncated"]
OrderName = Literal["worldline", "gate"]


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """Choices that the planner makes itself unless they are forced here.

    It is meant for tests and benchmarks. A forced choice is seldom faster. The exact engines
    all give the same values.

    Parameters
    ----------
    engine : {"pauli", "dense", "tensor", "truncated"}, optional
        The engine for every light cone: a tape of Pauli strings, a dense state, a tree of tensor
        contractions, or a truncated tape, which needs a tolerance.
    order : {"worldline", "gate"}, optional
        The order in which the Pauli engine contracts: a qubit at a time, or a gate at a time.
    tile_size : int, optional
        The most terms of the observable that are computed together.

    Examples
    --------
    >>> import wideqnn as wq
    >>> circuit = wq.circuits.brickwork(qubits=8, layers=2, inputs=1)
    >>> wq.Network(circuit, strategy=wq.Strategy(engine="dense")).plan().engine
    'dense'
    """

    engine: EngineName | None = None
    order: OrderName | None = None
    tile_size: int | None = None

    def __post_init__(self) -> None:
        for name, known in (("engine", get_args(EngineName)), ("order", get_args(OrderName))):
            if getattr(self, name) not in (None, *known):
                raise InputError(
                    f"{name} must be {' or '.join(map(repr, known))}, not {getattr(self, name)!r}."
                )
        if self.tile_size is not None:
            whole_number(self.tile_size, "tile_size", minimum=1)
