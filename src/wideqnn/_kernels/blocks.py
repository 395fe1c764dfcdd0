"""Exact kernels a block at a time, on a cluster or into files."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._budget import Budget, format_bytes
from wideqnn._cluster import as_finished
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._kernels.result import Kernels
from wideqnn._progress import task

_LARGEST_BLOCK = 2048  # values a side
_NAMES = ("ntk", "covariance")


def kernels_in_blocks(
    block_of: Callable[[Floats, Floats], Kernels],
    X: Floats,
    X2: Floats | None,
    shape: tuple[int, ...],
    budget: Budget,
    folder: Path | None,
    client: Any,
) -> Kernels:
    """Without X2, half is computed."""
    other = X if X2 is None else X2
    outputs = shape[1] if len(shape) == 4 else 1
    step = max(min(_LARGEST_BLOCK, math.isqrt(int(budget.bytes) // 64)) // outputs, 1)
    calls: dict[tuple[int, int], Callable[[], Kernels]] = {
        (i, j): partial(block_of, X[i : i + step], other[j : j + step])
        for i in range(0, len(X), step)
        for j in range(i if X2 is None else 0, len(other), step)
    }
    if folder is None:
        budget.check_memory(16.0 * math.prod(shape), "The kernels", "Pass out=folder")
        arrays = [np.empty(shape) for _ in _NAMES]
        _fill(arrays, calls, client, outputs, is_symmetric=X2 is None)
    else:
        with _new_files(shape, folder) as paths:
            maps = [np.load(path, mmap_mode="r+") for path in paths]
            try:
                _fill(maps, calls, client, outputs, is_symmetric=X2 is None)
                for index in range(len(maps)):
                    maps[index].flush()
            finally:
                maps.clear()  # Windows can neither rename nor remove a file that is mapped
        arrays = [np.load(folder / f"{name}.npy", mmap_mode="r") for name in _NAMES]
    no_error = np.broadcast_to(0.0, shape)
    return Kernels(arrays[0], arrays[1], no_error, no_error)


def _fill(
    arrays: list[Any],
    calls: dict[tuple[int, int], Callable[[], Kernels]],
    client: Any,
    outputs: int,
    is_symmetric: bool,
) -> None:
    """Each call gives the block that begins at its key's row and column."""
    with task("Kernels") as report:
        for done, ((row, column), block) in enumerate(as_finished(calls, client), start=1):
            for index, name in enumerate(_NAMES):
                values = getattr(block, name)
                _write(arrays[index], outputs, row, column, values)
                if is_symmetric and column > row:
                    _write(arrays[index], outputs, column, row, values.transpose(2, 3, 0, 1))
            report(done / len(calls))


def _write(array: Floats, outputs: int, row: int, column: int, values: Floats) -> None:
    whole = array.reshape(len(array), outputs, -1, outputs)
    whole[row : row + values.shape[0], :, column : column + values.shape[2]] = values


@contextmanager
def _new_files(shape: tuple[int, ...], folder: Path) -> Iterator[list[Path]]:
    """Files of this shape to fill, which get their names only once they are whole."""
    unfinished = [folder / f"{name}.partial" for name in _NAMES]
    whole = [folder / f"{name}.npy" for name in _NAMES]
    if any(path.exists() for path in whole):
        raise InputError(f"{folder} already holds kernels. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _remove(unfinished)  # a killed run may have left them
        if (size := 16 * math.prod(shape)) > shutil.disk_usage(folder).free:
            raise TooCostlyError(
                f"The kernels would take {format_bytes(size)}, more than is free in {folder}."
            )
        for path in unfinished:
            np.lib.format.open_memmap(path, "w+", float, shape)
            if hasattr(os, "posix_fallocate"):  # else a disk that fills later kills the process
                with path.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
        yield unfinished
        for source, target in zip(unfinished, whole, strict=True):
            source.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write kernels into {folder}: {error.strerror}.") from None
    finally:
        _remove(unfinished)


def _remove(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
