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
    calls = {
        (i, j): partial(block_of, X[i : i + step], other[j : j + step])
        for i in range(0, len(X), step)
        for j in range(i if X2 is None else 0, len(other), step)
    }
    storage = _in_memory(shape, budget) if folder is None else _on_disk(shape, folder)
    with storage as arrays, task("Kernels") as report:
        for done, ((i, j), block) in enumerate(as_finished(calls, client), start=1):
            for name, array in zip(_NAMES, arrays, strict=True):
                view = array.reshape(len(X), outputs, len(other), outputs)
                own = getattr(block, name)
                view[i : i + step, :, j : j + step] = own
                if X2 is None and j > i:
                    view[j : j + step, :, i : i + step] = own.transpose(2, 3, 0, 1)
            report(done / len(calls))
    return Kernels(arrays[0], arrays[1], np.broadcast_to(0.0, shape), np.broadcast_to(0.0, shape))


@contextmanager
def _in_memory(shape: tuple[int, ...], budget: Budget) -> Iterator[list[Any]]:
    budget.check_memory(16.0 * math.prod(shape), "The kernels", "Pass out=folder")
    yield [np.empty(shape) for _ in _NAMES]


@contextmanager
def _on_disk(shape: tuple[int, ...], folder: Path) -> Iterator[list[Any]]:
    """The files get their names only once they are whole, and the maps then become read-only."""
    unfinished, whole = (
        [folder / f"{name}.{ending}" for name in _NAMES] for ending in ("partial", "npy")
    )
    if any(path.exists() for path in whole):
        raise InputError(f"{folder} already holds kernels. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (size := 16 * math.prod(shape)) > shutil.disk_usage(folder).free:
            raise TooCostlyError(
                f"The kernels would take {format_bytes(size)}, more than is free in {folder}."
            )
        maps = [np.lib.format.open_memmap(path, "w+", float, shape) for path in unfinished]
        if hasattr(os, "posix_fallocate"):  # else a disk that fills later kills the process
            for path in unfinished:
                with path.open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
        yield maps
        for mapped, source, target in zip(maps, unfinished, whole, strict=True):
            mapped.flush()
            source.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write kernels into {folder}: {error.strerror}.") from None
    finally:
        for path in unfinished:
            with suppress(OSError):
                path.unlink()
    maps[:] = [np.load(path, mmap_mode="r") for path in whole]
