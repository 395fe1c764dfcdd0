"""Threads over compiled loops.

Every split writes disjoint outputs, so results do not depend on the number of threads. Python
notices Ctrl-C only between compiled calls, so long work is split even for one thread.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeVar

import numba

from wideqnn._checks import whole_number
from wideqnn._progress import task as progress_of

_TASKS_PER_THREAD = 4
_BATCHES_PER_WAVE = 8  # for each thread; their results wait in memory until the wave ends
_LEAST_BUSY = 0.7  # the share of the threads' time that whole batches must fill
_MOST_BYTES_EACH = 1 << 26  # beyond this, threads share one batch and its memory
SHORTEST_TASK_SECONDS = 1.5e-4  # waking a thread for less does not pay
LONGEST_TASK_SECONDS = 0.25  # between chances to interrupt

Item = TypeVar("Item")
Result = TypeVar("Result")
_Job = tuple[Future[None], Callable[[], None]]

_count: int = numba.config.NUMBA_NUM_THREADS
_has_whole_batch = ContextVar("whole batch", default=False)
# On a helper thread: a list that gains an entry when the caller no longer wants the result.
_abandoned: ContextVar[Sequence[bool]] = ContextVar("abandoned", default=())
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
def _pool(helpers: int) -> SimpleQueue[_Job]:
    """A queue of jobs, with this many threads that serve it.

    A `ThreadPoolExecutor` would refuse all work once the main thread has ended.
    """
    jobs: SimpleQueue[_Job] = SimpleQueue()

    def serve() -> None:
        while True:
            _run_job(*jobs.get())

    with suppress(RuntimeError):  # If no thread may start, each caller does all its own tasks.
        for _ in range(helpers):
            threading.Thread(target=serve, name="wideqnn", daemon=True).start()
    return jobs


if hasattr(os, "register_at_fork"):  # a forked child inherits the pool but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _run_job(future: Future[Result], work: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


def stop_if_abandoned() -> None:
    """Only the main thread gets Ctrl-C, so long work on a helper thread calls this now and then."""
    if _abandoned.get():
        raise CancelledError


def run_interruptibly(work: Callable[[], Result]) -> Result:
    """Run one long call of another library, which cannot be split, so that Ctrl-C ends the wait.

    After Ctrl-C the call runs on in the background, until it or the process ends.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    future: Future[Result] = Future()
    job = (future, partial(copy_context().run, work))
    threading.Thread(target=_run_job, args=job, daemon=True).start()
    with progress_of("Computing"):
        while not wait([future], LONGEST_TASK_SECONDS).done:  # Windows cannot end a longer wait.
            pass
    return future.result()


def is_alone() -> bool:
    """Whether this thread has no others to share its work with."""
    return _count == 1 or _has_whole_batch.get()


def is_worth_splitting(size: int, seconds: float) -> bool:
    return size > 1 and seconds >= 2 * SHORTEST_TASK_SECONDS


def split(work: Callable[[int, int], None], size: int, seconds: float) -> None:
    """Cover range(size) with calls `work(start, stop)`, which together take about `seconds`."""
    if not is_worth_splitting(size, seconds):
        work(0, size)
        return
    to_share = min(_count * _TASKS_PER_THREAD, seconds / SHORTEST_TASK_SECONDS)
    tasks = int(min(max(1 if is_alone() else to_share, seconds / LONGEST_TASK_SECONDS), size))

    with progress_of("Computing") as report:

        def take(task: int) -> None:
            stop_if_abandoned()
            report(task / tasks)
            work(task * size // tasks, (task + 1) * size // tasks)

        if is_alone():
            for task in range(tasks):
                take(task)
        else:
            _share(take, tasks)


def map_batches(
    work: Callable[[Item], Result], batches: Sequence[Item], scratch_bytes: int
) -> Iterator[Result]:
    """`map`, with a whole batch for each thread if there are enough to go round.

    A thread then keeps its batch in its own cache from angles to sums, and never waits for another.
    """
    rounds = -(-len(batches) // _count)
    is_even = len(batches) >= _LEAST_BUSY * rounds * _count
    if is_alone() or not is_even or scratch_bytes > _MOST_BYTES_EACH:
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
    abandoned: list[bool] = []

    def drain() -> None:
        while (task := next(tickets)) < tasks:
            take(task)

    def help_drain() -> None:
        _abandoned.set(abandoned)
        while not abandoned and (task := next(tickets)) < tasks:
            take(task)

    helpers: list[Future[None]] = [Future() for _ in range(min(_count, tasks) - 1)]
    try:
        for helper in helpers:
            # A copy of the context carries NumPy's error settings to each helper.
            _pool(_count - 1).put((helper, partial(copy_context().run, help_drain)))
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        abandoned.append(True)
        # A helper that is still running would write into arrays that the next call uses.
        wait([helper for helper in helpers if not helper.cancel()])
        raise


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
