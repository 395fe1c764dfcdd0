"""From a shape to its shortest graph: orders of contraction race under a growing cap on their work."""

from collections.abc import Sequence
from typing import NamedTuple

from wideqnn._arrays import Array
from wideqnn._compile.cache import by_shape
from wideqnn._compile.pauli.contraction import (
    DEAD,
    Contraction,
    KeyLayout,
    Overflow,
    contract,
    lay_out,
)
from wideqnn._compile.pauli.graph import Graph, make_graph
from wideqnn._compile.pauli.network import TensorNetwork, build_network
from wideqnn._compile.pauli.orders import Order, Sequencer

_GROWTH = 8  # of the cap, between rounds
_LARGE_WORK = 300_000  # edges, about 10 ms: beyond it, only the likelier orders go on
_VAST_WORK = 3_000_000  # beyond it, only the orders with the least work left go on
_FINALISTS = 2
_PESSIMISM = 3  # the factor by which the guess of the work left has been seen to be too high
_TWIN_SHARE = 0.4  # of a node's cost, when orders are compared


class _Candidate(NamedTuple):
    order: Order
    network: TensorNetwork
    layout: KeyLayout

    @property
    def least_work(self) -> float:
        """In practice. Gate orders are far sparser than their bound, and near-Clifford ones more so."""
        return self.layout.bound / (30 if self.order.worldline else 10_000)


class Winner(NamedTuple):
    graph: Graph
    order: Order

    @property
    def nbytes(self) -> int:
        return self.graph.nbytes


class TooLarge(NamedTuple):
    bound: float  # on the operations, in the order with the narrowest cuts


def first_cap(shape: Array) -> int:
    """The edges that each order may draw in the first, short round."""
    return 4096 + 100 * len(shape)


@by_shape
def race(
    shape: Array, orders: tuple[Order, ...], most_work: int, last_resort: bool
) -> Winner | TooLarge:
    """Unless this is the last resort, an unlikely order runs only in the first round."""
    candidates = _candidates(shape, orders)
    bound = candidates[0].layout.bound
    cap = min(first_cap(shape), most_work)
    while candidates:
        work_left: dict[Order, float] = {}
        if winner := _round(candidates, cap, work_left):
            return winner
        if cap >= most_work:
            break
        cap = min(cap * _GROWTH, most_work)
        candidates = [c for c in candidates if last_resort or c.least_work <= most_work]
        if cap > _LARGE_WORK:
            candidates = _likeliest(candidates)
            candidates = [c for c in candidates if work_left[c.order] <= _PESSIMISM * most_work]
        if cap > _VAST_WORK:
            candidates = sorted(candidates, key=lambda c: work_left[c.order])[:_FINALISTS]
    return TooLarge(bound)


def _round(candidates: list[_Candidate], cap: int, work_left: dict[Order, float]) -> Winner | None:
    """If no order finishes, `work_left` gets a guess for each."""
    finishers: list[tuple[_Candidate, Contraction]] = []
    for candidate in candidates:
        if finishers and candidate.least_work > cap:
            continue
        contraction = contract(candidate.network, candidate.layout, cap)
        if isinstance(contraction, Overflow):
            work_left[candidate.order] = contraction.work_left
        else:
            finishers.append((candidate, contraction))
            # An order that draws somewhat more edges may still keep fewer of them.
            cap = min(cap, max(contraction.work, min(4 * contraction.work, _LARGE_WORK)))
            if not contraction.result:
                break
    if not finishers:
        return None
    best, contraction = min(finishers, key=lambda finisher: _length(finisher[1]))
    return Winner(make_graph(best.network, contraction, f"{best.order} order"), best.order)


def _length(contraction: Contraction) -> float:
    twins = contraction.nodes["twin"]
    return float((twins != DEAD).sum() + _TWIN_SHARE * (twins >= 0).sum())


def _candidates(shape: Array, orders: Sequence[Order]) -> list[_Candidate]:
    sequencer = Sequencer(shape)
    candidates = []
    for order in orders:
        network = build_network(shape, sequencer.sequence(order), order.upward)
        candidates.append(_Candidate(order, network, lay_out(network)))
        if not network.domains[0]:  # it vanishes, in any order
            break
    return sorted(candidates, key=lambda candidate: candidate.layout.bound)


def _likeliest(candidates: list[_Candidate]) -> list[_Candidate]:
    """The narrowest of each family. Bounds do not compare well across families."""
    best: dict[tuple[bool, bool], _Candidate] = {}
    for candidate in candidates:
        best.setdefault(candidate.order[:2], candidate)
    return list(best.values())
