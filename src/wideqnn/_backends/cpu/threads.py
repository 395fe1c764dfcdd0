"""Threads over compiled loops, and the scratch memory that each keeps between calls.

Every split writes disjoint outputs, so results do not depend on the number of threads.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import count
from typing import Any, TypeVar

import numba
import numpy as np

from wideqnn._arrays import Array
from wideqnn._backends.cpu.costs import SHORTEST_TASK_SECONDS
from wideqnn._checks import whole_number

_TASKS_PER_THREAD = 4
_BATCHES_PER_WAVE = 8  # for each thread; their results wait in memory until the wave ends
_LEAST_BUSY = 0.7  # the share of the threads' time that whole batches must fill
_MOST_BYTES_EACH = 1 << 26  # beyond this, threads share one batch and its memory
_KEPT_DOUBLES = 2**27  # larger scratch is returned to the system after use
_ALIGNMENT = 64

Item = TypeVar("Item")
Result = TypeVar("Result")

_count: int = numba.config.NUMBA_NUM_THREADS
_local = threading.local()
_has_whole_batch = ContextVar("whole batch", default=False)
_blas_lock = threading.Lock()
_blas_users: list[Any] = []


def set_threads(threads: int) -> None:
    """Set how many threads compute.

    The default is the environment's NUMBA_NUM_THREADS, or else every core. Values and derivatives
    are the same, bit for bit, on any number of threads.

    Parameters
    ----------
    threads : int
        The number of threads, at least 1. It holds for the whole process.
    """
    global _count
    _count = whole_number(threads, "threads", minimum=1)


def get_threads() -> int:
    """Tell how many threads compute.

    Returns
    -------
    int
        The number that `set_threads` set, or else the default.
    """
    return _count


@cache
def _pool(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers, thread_name_prefix="wideqnn")


if hasattr(os, "register_at_fork"):  # a forked child inherits the pool but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def split(work: Callable[[int, int], None], size: int, seconds: float) -> None:
    """Cover range(size) with calls `work(start, stop)`, which together take about `seconds`."""
    if seconds < 2 * SHORTEST_TASK_SECONDS or size < 2 or _count == 1 or _has_whole_batch.get():
        work(0, size)
    else:
        tasks = min(size, _count * _TASKS_PER_THREAD, int(seconds / SHORTEST_TASK_SECONDS))
        _share(lambda task: work(task * size // tasks, (task + 1) * size // tasks), tasks)


def map_batches(
    work: Callable[[Item], Result], batches: Sequence[Item], scratch_bytes: int
) -> Iterator[Result]:
    """`map`, with a whole batch for each thread if there are enough to go round.

    A thread then keeps its batch in its own cache from angles to sums, and never waits for another.
    """
    rounds = -(-len(batches) // _count)
    is_even = len(batches) >= _LEAST_BUSY * rounds * _count
    if _count == 1 or not is_even or scratch_bytes > _MOST_BYTES_EACH or _has_whole_batch.get():
        yield from map(work, batches)
        return
    results: dict[int, Result] = {}

    def take(first: int, task: int) -> None:
        token = _has_whole_batch.set(True)
        try:
            results[first + task] = work(batches[first + task])
        finally:
            _has_whole_batch.reset(token)

    wave = _count * _BATCHES_PER_WAVE
    for first in range(0, len(batches), wave):
        stop = min(first + wave, len(batches))
        _share(partial(take, first), stop - first)
        yield from map(results.pop, range(first, stop))


def _share(take: Callable[[int], None], tasks: int) -> None:
    """Call `take` for each task's number, on whichever thread is free."""
    tickets = count()

    def drain() -> None:
        while (task := next(tickets)) < tasks:
            take(task)

    pool = _pool(_count - 1)
    # A copy of the context carries NumPy's error settings to each helper.
    helpers = [pool.submit(copy_context().run, drain) for _ in range(min(_count, tasks) - 1)]
    try:
        drain()
    finally:
        for _ in range(tasks):  # after an interrupt, leave the helpers nothing to start
            next(tickets)
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """For loops that mix the engine with small matrix products. After each product BLAS's threads
    spin for a while, on the cores that the engine's threads need."""
    with _blas_lock:
        _blas_users.append(_blas_users[0] if _blas_users else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_users.pop()
            if not _blas_users:
                limit.restore_original_limits()


def scratch(name: str, size: int, dtype: type[np.floating] = np.float64) -> Array:
    """This thread's aligned array with the room of at least `size` doubles, and arbitrary contents."""
    array = _local.__dict__.get(name)
    if array is None or len(array) < size:
        spare = np.zeros(size + _ALIGNMENT // 8)
        array = spare[-spare.ctypes.data % _ALIGNMENT // 8 :]
        if size <= _KEPT_DOUBLES:
            _local.__dict__[name] = array
    return array if dtype is np.float64 else array.view(dtype)
