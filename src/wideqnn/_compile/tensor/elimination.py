"""A first order in which to sum over a network's indices, which also tells a hopeless network."""

import heapq
from collections.abc import Sequence

from wideqnn._compile.tensor.tree import Indices


def least_degree_order(tensors: Sequence[Indices], count: int, widest: int) -> list[int] | None:
    """Always take the index that leaves the smallest tensor. None if that has over `widest` indices."""
    neighbours: dict[int, set[int]] = {index: set() for index in range(count)}
    for indices in tensors:
        for index in indices:
            neighbours[index].update(indices)
    waiting = sorted((len(near), index) for index, near in neighbours.items())
    order = []
    while waiting:
        degree, index = heapq.heappop(waiting)
        if degree != len(neighbours.get(index, ())):
            continue  # Its degree has changed since, or it is gone.
        if degree - 1 > widest:
            return None
        order.append(index)
        near = neighbours.pop(index) - {index}
        for other in near:
            neighbours[other] |= near
            neighbours[other].remove(index)
            heapq.heappush(waiting, (len(neighbours[other]), other))
    return order
