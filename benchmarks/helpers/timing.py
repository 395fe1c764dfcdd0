"""How every benchmark times a call."""

import statistics
import time

_LONGEST = 10.0  # seconds, after which fewer calls will do


def timed(call, calls=5, seconds=1.0):
    """The first call's result and time, and the median time of at least `calls` later ones."""
    began = time.perf_counter()
    result, times = call(), []
    first = time.perf_counter() - began
    while (len(times) < calls or sum(times) < seconds) and sum(times) < _LONGEST:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return result, first, statistics.median(times)
