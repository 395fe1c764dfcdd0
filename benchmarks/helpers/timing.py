"""How every benchmark times a call."""

import statistics
import time

_LONGEST = 10.0  # seconds, after which fewer calls will do


def seconds_of(call, *arguments, clock=time.perf_counter):
    """The time of one call, which includes freeing its result."""
    began = clock()
    call(*arguments)
    return clock() - began


def result_and_seconds(call, *arguments):
    began = time.perf_counter()
    result = call(*arguments)
    return result, time.perf_counter() - began


def least_seconds(call, *arguments, calls, seconds=0.0, clock=time.perf_counter):
    """The shortest time of at least `calls` calls, which together take at least `seconds`."""
    times = []
    while len(times) < calls or sum(times) < seconds:
        times.append(seconds_of(call, *arguments, clock=clock))
    return min(times)


def timed(call, calls=5, seconds=1.0):
    """The first call's result and time, and the median time of at least `calls` later ones."""
    result, first = result_and_seconds(call)
    times = []
    while (len(times) < calls or sum(times) < seconds) and sum(times) < _LONGEST:
        times.append(seconds_of(call))
    return result, first, statistics.median(times)
