"""Kernels too large for memory, computed a block at a time into files."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._budget import Budget, format_bytes
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._kernels.result import Kernels
from wideqnn._progress import task

_LARGEST_BLOCK = 4096  # values a side
_NAMES = ("ntk", "covariance")


def write_kernels(
    folder: Path,
    block_of: Callable[[Floats, Floats], Kernels],
    X: Floats,
    X2: Floats | None,
    shape: tuple[int, ...],
    budget: Budget,
) -> Kernels:
    """The files get their names only once they are whole. Without X2, half is computed."""
    other, outputs = X if X2 is None else X2, shape[1] if len(shape) == 4 else 1
    partial, whole = (
        [folder / f"{name}.{ending}" for name in _NAMES] for ending in ("partial", "npy")
    )
    if any(path.exists() for path in whole):
        raise InputError(f"{folder} already holds kernels. Choose another folder.")
    step = max(min(_LARGEST_BLOCK, math.isqrt(int(budget.bytes) // 64)) // outputs, 1)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (size := 16 * math.prod(shape)) > shutil.disk_usage(folder).free:
            raise TooCostlyError(
                f"The kernels would take {format_bytes(size)}, more than is free in {folder}."
            )
        maps = [np.lib.format.open_memmap(path, "w+", float, shape) for path in partial]
        with task("Kernels") as report:
            for i in range(0, len(X), step):
                for j in range(i if X2 is None else 0, len(other), step):
                    block = block_of(X[i : i + step], other[j : j + step])
                    for name, mapped in zip(_NAMES, maps, strict=True):
                        view = mapped.reshape(len(X), outputs, len(other), outputs)
                        view[i : i + step, :, j : j + step] = getattr(block, name)
                        if X2 is None and j > i:
                            view[j : j + step, :, i : i + step] = getattr(block, name).transpose(
                                2, 3, 0, 1
                            )
                report(1 - max(1 - (i + step) / len(X), 0) ** (2 if X2 is None else 1))
        for mapped, source, target in zip(maps, partial, whole, strict=True):
            mapped.flush()
            source.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write kernels into {folder}: {error.strerror}.") from None
    ntk, covariance = (np.load(path, mmap_mode="r") for path in whole)
    return Kernels(ntk, covariance, np.broadcast_to(0.0, shape), np.broadcast_to(0.0, shape))
