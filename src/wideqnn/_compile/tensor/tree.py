"""A contraction tree under construction, and the contractions that need no search."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import reduce

Indices = tuple[int, ...]
_MOST_PARTNERS = 8  # looked at on one index, which the gates of a star would otherwise make slow


class Tree:
    """Tensors are numbered as they arise. Each is used once.

    Any number of tensors may share an index. It is summed over when the last two of them meet.
    """

    def __init__(self, leaves: Iterable[Indices]) -> None:
        self.indices: list[Indices] = []
        self.operands: dict[int, tuple[int, int]] = {}
        self.unused: dict[
            int, None
        ] = {}  # Dicts serve as sets here, because they keep their order.
        self._holders: defaultdict[int, dict[int, None]] = defaultdict(dict)
        for indices in leaves:
            self._add(indices)

    def contract(self, left: int, right: int) -> int:
        return self._join(left, right, self._kept(left, right))

    def select(self, tensor: int, index: int) -> tuple[int, int]:
        """Sum a tensor alone over an index, times a new leaf. Return that leaf and the result."""
        leaf = self._add((index,))
        kept = tuple(other for other in self.indices[tensor] if other != index)
        return leaf, self._join(tensor, leaf, kept)

    def follow(self, tensors: Sequence[int], path: Iterable[Sequence[int]]) -> None:
        """Contract pairs of these tensors. Each result takes the next place in their list."""
        listed = list(tensors)
        for left, right in path:
            listed.append(self.contract(listed[left], listed[right]))

    def eliminate(self, order: Iterable[int]) -> None:
        """Sum over these indices in turn, and then contract whatever is left."""
        for index in order:
            self._merge(self._holders[index])
        self._merge(self.unused)

    def _merge(self, tensors: Iterable[int]) -> None:
        if by_size := sorted(tensors, key=lambda tensor: len(self.indices[tensor])):
            reduce(self.contract, by_size)

    def absorb(self) -> None:
        """Contract neighbours for as long as the result is no larger than one of them."""
        waiting = deque(sorted(self.unused, key=lambda tensor: len(self.indices[tensor])))
        while waiting:
            tensor = waiting.popleft()
            if tensor in self.unused and (partner := self._partner(tensor)) is not None:
                waiting.append(self.contract(tensor, partner))

    def _partner(self, tensor: int) -> int | None:
        """The smallest neighbour that this tensor can join without growth."""
        rank = len(self.indices[tensor])
        best = None
        for index in self.indices[tensor]:
            for other, _ in zip(self._holders[index], range(_MOST_PARTNERS), strict=False):
                other_rank = len(self.indices[other])
                if other == tensor or (best is not None and other_rank >= len(self.indices[best])):
                    continue
                if len(self._kept(tensor, other)) <= max(rank, other_rank):
                    best = other
        return best

    def _kept(self, left: int, right: int) -> Indices:
        first = self.indices[left]
        second = self.indices[right]
        kept = [index for index in first if index not in second or len(self._holders[index]) > 2]
        return (*kept, *(index for index in second if index not in first))

    def _join(self, left: int, right: int, indices: Indices) -> int:
        for operand in (left, right):
            del self.unused[operand]
            for index in self.indices[operand]:
                del self._holders[index][operand]
        result = self._add(indices)
        self.operands[result] = (left, right)
        return result

    def _add(self, indices: Indices) -> int:
        tensor = len(self.indices)
        self.indices.append(indices)
        self.unused[tensor] = None
        for index in indices:
            self._holders[index][tensor] = None
        return tensor
