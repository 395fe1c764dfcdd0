"""Independent calls, here in turn or on a Dask cluster."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from wideqnn._errors import InputError

Key = TypeVar("Key")
Result = TypeVar("Result")


def as_finished(
    calls: Mapping[Key, Callable[[], Result]], client: Any
) -> Iterator[tuple[Key, Result]]:
    """Each call's key and result. On a cluster their order varies."""
    if client is None:
        yield from ((key, call()) for key, call in calls.items())
        return
    if not hasattr(client, "scheduler_info"):
        raise InputError(f"client must be a Dask distributed.Client, not {client!r:.80}.")
    from distributed import as_completed

    futures = {client.submit(call, pure=False): key for key, call in calls.items()}
    try:
        for future in as_completed(futures, loop=client.loop):
            yield futures.pop(future), future.result()
    finally:
        client.cancel(list(futures))
