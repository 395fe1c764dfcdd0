"""Runs the tiles of one tensor recipe, in array code that serves NumPy and CuPy alike."""

from collections.abc import Callable, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._backends.protocol import Backend, Batch, Placement, Table
from wideqnn._compile.factors import Source
from wideqnn._compile.tensor.recipe import TensorRecipe
from wideqnn._compile.tensor.small_steps import RowProducts

_MOST_TASKS = 256  # whose results wait together to be added up
_Task = tuple[tuple[int, int], int]  # the bounds of a chunk of (tile, point) pairs, and a slice


class TensorTools(NamedTuple):
    """What array code does too slowly, or not at all."""

    # (arena, source, target, runs, size, moves) copies `runs` tensors of `size` entries within the
    # arena, so that bit j of an entry's new position is bit moves[j] of its old one.
    transpose: Callable[[Array, int, int, int, int, Ints], None]
    # (work, tasks, seconds) lists `work(task)` for tasks that take so long, perhaps side by side.
    share: Callable[[Callable[[Any], Array], Sequence[Any], float], list[Array]]


class TensorExecutor:
    """A *run* is one slice of one tile at one point. A task takes a chunk of runs through the tree.

    Neither the chunks nor the order in which slices are added depend on the number of threads.
    """

    def __init__(self, placement: Placement, backend: Backend, tools: TensorTools) -> None:
        recipe: TensorRecipe = placement.recipe
        place = backend.place
        self._placement = placement
        self._recipe = recipe
        self._backend = backend
        self._tools = tools
        self._factors = place(placement.factors.T.astype(np.int64))
        self._sources = place(recipe.slots["source"].astype(np.int64))
        self._leaves = list(map(place, recipe.leaves))
        self._slopes = list(map(place, recipe.slopes))
        self._forward = _placed(recipe.forward, place)
        self._backward = _placed(recipe.backward, place)
        self._handovers = [each._replace(rows=place(each.rows)) for each in recipe.arena.handovers]
        self._transpositions = place(recipe.arena.transpositions)
        self._seconds = backend.costs.seconds_per_operation * placement.cost / 2**recipe.sliced
        self._chunk_bytes = int(min(backend.costs.tensor.chunk_bytes, backend.free_bytes() / 4))
        self.scratch_bytes = recipe.run_bytes(derivatives=True)

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        recipe = self._recipe
        derivatives = derivatives and recipe.differentiated > 0
        count = self._placement.tiles * batch.points
        most_runs = min(self._chunk_bytes // recipe.run_bytes(derivatives), recipe.most_runs)
        chunks = -(-count // max(most_runs, 1))
        bounds = [(k * count // chunks, (k + 1) * count // chunks) for k in range(chunks)]
        runs = -(-count // chunks)
        slices = 1 << recipe.sliced

        def work(task: _Task) -> Array:
            numbers = self._read_numbers(batch, table, *self._tiles_and_points(batch, task[0]))
            return self._contract(numbers, task[1], derivatives)

        tasks = product(bounds, range(slices))
        while wave := list(islice(tasks, min(recipe.most_runs // runs, _MOST_TASKS))):
            results = self._tools.share(work, wave, self._seconds * runs * len(wave))
            for (chunk, slice_number), found in zip(wave, results, strict=True):
                if slice_number == 0:
                    total = found
                else:
                    total += found
                if slice_number == slices - 1:
                    self._write(batch, total, *self._tiles_and_points(batch, chunk))

    def _tiles_and_points(self, batch: Batch, chunk: tuple[int, int]) -> tuple[Ints, Ints]:
        pairs = self._backend.xp.arange(*chunk)
        return pairs // batch.points, pairs % batch.points

    def _read_numbers(self, batch: Batch, table: Table, tiles: Ints, points: Ints) -> Array:
        """Each slot's factor as a complex number, (slots, runs)."""
        xp = self._backend.xp
        places = xp.zeros((Source.NONE, len(points)), dtype=np.int64)
        places[Source.WEIGHT] = points // batch.inputs
        places[Source.MIXED] = points
        places[Source.INPUT] = points % batch.inputs
        places += self._backend.place(table.base)[:, None]
        extents = self._backend.place(table.extent)[self._sources]
        first = places[self._sources] + extents[:, None] * self._factors[:, tiles]
        return table.pairs[first] + 1j * table.pairs[first + table.half]

    def _write(self, batch: Batch, total: Array, tiles: Ints, points: Ints) -> None:
        """Put the values and derivatives in the buffer, from the sum of `_contract` over the slices."""
        placement = self._placement
        found = (total * total[0].conj() if self._recipe.is_amplitude else total).real
        found[1:] *= 2  # The bra's share of a derivative is the conjugate of the ket's.
        first_rows = placement.derivative_row + tiles * self._recipe.differentiated
        rows = first_rows + self._backend.xp.arange(-1, len(found) - 1)[:, None]
        rows[0] = placement.value_row + tiles
        blocks = points // batch.width
        batch.buffer[(blocks * batch.height + rows) * batch.width + points % batch.width] = found

    def _contract(self, numbers: Array, slice_number: int, derivatives: bool) -> Array:
        """One slice's complex values, and below them, if wanted, their derivatives in the ket."""
        recipe = self._recipe
        runs = numbers.shape[1]
        doubles = recipe.run_bytes(derivatives) // 8 * runs
        memory = self._backend.scratch("tensors", doubles)[:doubles].view(complex)
        arena = memory[: recipe.arena.size * runs]
        store = memory[len(arena) :].reshape(-1, runs)
        found = self._backend.xp.empty((1 + derivatives * recipe.differentiated, runs), complex)

        self._fill_leaves(store, numbers, slice_number)
        _multiply_rows(store, self._forward)
        for place, rows, _ in self._handovers:
            target = _view(arena, place * runs, len(rows), runs, rows.shape[1])
            target[...] = store.take(rows, axis=0).transpose(0, 2, 1)
        self._multiply_forward(arena, runs)
        root = arena[recipe.arena.root * runs :][:runs]
        found[0] = root
        if not derivatives:
            return found

        root[...] = 1.0
        self._multiply_backward(arena, runs)
        for place, rows, adjoint_row in self._handovers:
            adjoints = _view(arena, place * runs, len(rows), runs, rows.shape[1])
            target = store[adjoint_row : adjoint_row + rows.size].reshape(*rows.shape, runs)
            target[...] = adjoints.transpose(0, 2, 1)
        _multiply_rows(store, self._backward)
        rows, scales = self._slopes
        by_number = (store.take(rows, axis=0) * scales).sum(axis=0)
        found[1:] = by_number * (1j * numbers[: recipe.differentiated])  # Each number is e^(iθ).
        return found

    def _fill_leaves(self, store: Array, numbers: Array, slice_number: int) -> None:
        constant, scale, source = self._leaves
        slots, runs = numbers.shape
        bits = slice_number >> np.arange(self._recipe.sliced + 1) & 1  # The last one is 0.
        forms = self._backend.xp.empty((3 * slots + len(bits), runs), dtype=complex)
        forms[:slots] = numbers
        forms[slots : 2 * slots] = numbers.conj()
        forms[2 * slots : 3 * slots] = numbers.real
        forms[3 * slots :] = self._backend.place(bits)[:, None]
        leaves = store[: len(source)]
        np.multiply(forms.take(source, axis=0), scale, out=leaves)
        leaves += constant

    def _multiply_forward(self, arena: Array, runs: int) -> None:
        matmul = self._backend.xp.matmul
        spare = self._recipe.arena.spare[0] * runs
        for number, step in enumerate(self._recipe.arena.steps):
            stack = step.stack * runs
            result = step.result * runs
            left = _view(arena, step.left * runs, stack, step.rows, step.inner)
            right = _view(arena, step.right * runs, stack, step.inner, step.columns)
            made = spare if step.is_transposed else result
            matmul(left, right, out=_view(arena, made, stack, step.rows, step.columns))
            if step.is_transposed:
                size = step.stack * step.rows * step.columns
                moves = self._transpositions[number, 0]
                self._tools.transpose(arena, spare, result, runs, size, moves)

    def _multiply_backward(self, arena: Array, runs: int) -> None:
        matmul = self._backend.xp.matmul
        spare, left_spare = (place * runs for place in self._recipe.arena.spare)
        for number, step in reversed(list(enumerate(self._recipe.arena.steps))):
            if not (step.left_varies or step.right_varies):
                continue
            stack = step.stack * runs
            made = step.result * runs
            if step.is_transposed:
                size = step.stack * step.rows * step.columns
                moves = self._transpositions[number, 1]
                self._tools.transpose(arena, made, spare, runs, size, moves)
                made = spare
            adjoint = _view(arena, made, stack, step.rows, step.columns)
            left = _view(arena, step.left * runs, stack, step.rows, step.inner)
            right = _view(arena, step.right * runs, stack, step.inner, step.columns)
            # Each adjoint needs the other operand, so the smaller operand is put aside first.
            kept = left
            if step.left_varies and step.right_varies:
                kept = _view(arena, left_spare, *left.shape)
                kept[...] = left
            if step.left_varies:
                matmul(adjoint, right.transpose(0, 2, 1), out=left)
            if step.right_varies:
                matmul(kept.transpose(0, 2, 1), adjoint, out=right)


def _placed(steps: list[RowProducts], place: Callable[[Array], Any]) -> list[RowProducts]:
    return [RowProducts(start, place(left), place(right)) for start, left, right in steps]


def _view(arena: Array, start: int, stack: int, rows: int, columns: int) -> Array:
    return arena[start : start + stack * rows * columns].reshape(stack, rows, columns)


def _multiply_rows(store: Array, steps: list[RowProducts]) -> None:
    for start, left, right in steps:
        target = store[start : start + left.shape[1]]
        products = store.take(left, axis=0)
        if len(left) == 1:
            np.multiply(products[0], store.take(right[0], axis=0), out=target)
        else:
            products *= store.take(right, axis=0)
            products.sum(axis=0, out=target)
