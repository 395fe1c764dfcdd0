"""From a shape to its cheapest tape, by trial contractions under a growing cap."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from wideqnn._arrays import Array
from wideqnn._compile.pauli.contraction import Contraction, Layout, contract, lay_out
from wideqnn._compile.pauli.network import TensorNetwork, build_network
from wideqnn._compile.pauli.orders import ORDERS, Order, Sequencer
from wideqnn._compile.pauli.tape import Tape, make_tape, rough_cost

_GROWTH = 8  # of the cap, between rounds
_LARGE_WORK = 300_000  # edges, about 10 ms: beyond it, only the likelier orders go on
_SHAPES_TO_LEARN_FROM = 12


class _Candidate(NamedTuple):
    order: Order
    network: TensorNetwork
    layout: Layout

    @property
    def least_work(self) -> float:
        """In practice. Gate orders are far sparser than their bound, and near-Clifford ones more so."""
        return self.layout.bound / (30 if self.order.worldline else 10_000)


class TooLarge(NamedTuple):
    bound: float  # on the operations, in the order with the narrowest cuts


class TapeCompiler:
    """Compiles one program's shapes, and learns which orders suit them."""

    def __init__(self, orders: Sequence[Order] = ORDERS) -> None:
        self._orders = orders
        self._wins: Counter[Order] = Counter()

    def compile(self, shape: Array, most_work: float, last_resort: bool) -> Tape | TooLarge:
        """Unless this is the last resort, an unlikely order gets only the first, short trial."""
        sequencer = Sequencer(shape)
        cap = int(min(4096 + 100 * len(shape), most_work))
        if self._wins.total() >= _SHAPES_TO_LEARN_FROM:
            favourites = [order for order, _ in self._wins.most_common(2)]
            if tape := self._race(_candidates(shape, sequencer, favourites), cap):
                return tape
        candidates = _candidates(shape, sequencer, self._orders)
        bound = candidates[0].layout.bound
        while candidates:
            if tape := self._race(candidates, cap):
                return tape
            if cap >= int(most_work):
                break
            cap = int(min(cap * _GROWTH, most_work))
            candidates = [c for c in candidates if last_resort or c.least_work <= most_work]
            if cap > _LARGE_WORK:
                candidates = _likeliest(candidates)
        return TooLarge(bound)

    def _race(self, candidates: list[_Candidate], cap: int) -> Tape | None:
        finishers: list[tuple[_Candidate, Contraction]] = []
        for candidate in candidates:
            if finishers and candidate.least_work > cap:
                continue
            if contraction := contract(candidate.network, candidate.layout, cap):
                finishers.append((candidate, contraction))
                # An order that draws somewhat more edges may still keep fewer of them.
                cap = min(cap, max(contraction.work, min(4 * contraction.work, _LARGE_WORK)))
                if not contraction.result:
                    break
        if not finishers:
            return None
        winner, contraction = min(finishers, key=lambda finisher: rough_cost(finisher[1]))
        if contraction.result:
            self._wins[winner.order] += 1
        return make_tape(winner.network, contraction, f"{winner.order} order")


def _candidates(shape: Array, sequencer: Sequencer, orders: Sequence[Order]) -> list[_Candidate]:
    candidates = []
    for order in orders:
        network = build_network(shape, sequencer.sequence(order), order.upward)
        candidates.append(_Candidate(order, network, lay_out(network)))
        if not network.domains[0]:
            break
    return sorted(candidates, key=lambda candidate: candidate.layout.bound)


def _likeliest(candidates: list[_Candidate]) -> list[_Candidate]:
    """The narrowest of each family. Bounds do not compare well across families."""
    best: dict[tuple[bool, bool], _Candidate] = {}
    for candidate in candidates:
        best.setdefault(candidate.order[:2], candidate)
    return list(best.values())
