"""The traces of one QNode, and the rule for when to make another."""

import copy
import functools
import sys
import warnings
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import pennylane as qml

from wideqnn._accelerate.pennylane.call import Call, refusing_random_draws
from wideqnn._accelerate.pennylane.executed import ExecutedCode
from wideqnn._accelerate.pennylane.numbers import (
    comparable,
    is_real,
    is_tracked,
    is_whole,
    shape_of,
)
from wideqnn._accelerate.pennylane.replay import Replay
from wideqnn._accelerate.pennylane.trace import Trace, trace
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.device.tensors import framework_of

# A trace costs about as much as `_PATIENCE` calls on the device. After the first few, a kind of call
# is traced only once it has come that often, so a QNode that keeps changing loses little.
_FREE_TRACES = 8
_PATIENCE = 64
_MOST_ENTRIES = 256


class _Key(NamedTuple):
    """Calls with equal keys differ only in the values of their live numbers."""

    circuit: Hashable  # all that a trace depends on
    live: tuple[str, ...]
    shapes: Hashable


class _Entry(NamedTuple):
    outcome: Replay | str | int  # or why there is none, or how often the key has come so far
    identified: list[Any]  # the objects whose ids are in the key


class Traces:
    """It answers a QNode's calls, and `why_not_traced` tells of the latest."""

    def __init__(self) -> None:
        self.why_not_traced: str | None = None
        self._entries: dict[_Key, _Entry] = {}
        self._code = ExecutedCode()
        self._counters: frozenset[str] = frozenset()
        self._changing: set[str] = set()  # the paths of numbers that have had several values
        self._last_values: dict[str, Hashable] = {}
        self._attempts = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Traces, ()  # A copy starts empty.

    def result_of(self, qnode: Any, args: Any, kwargs: Any) -> Any:
        try:
            call = Call(qnode, args, kwargs, self._code, self._counters)
            if (replay := self._replay_for(call)) is not None:
                self.why_not_traced = None
                return replay(call.snapshot.numbers)
        except (
            Exception
        ) as error:  # The device answers, as for a NaN, or raises an error of its own.
            self.why_not_traced = _reason(error)
        else:
            return self._run_and_trace(qnode, args, kwargs)
        return qnode.run_on_device(args, kwargs)

    def joined_results(self, qnode: Any, kwargs: Any, batch: tuple[int, ...]) -> Any:
        """On any failure it gives None, and `result_of` then deals with that."""
        with suppress(Exception):
            call = Call(qnode, (), kwargs, self._code, self._counters)
            outcome = self._outcome_of(next(self._keys_of(call)))
            if isinstance(outcome, Replay):
                self.why_not_traced = None
                return outcome.joined(call.snapshot.numbers, batch)
        return None

    def _replay_for(self, call: Call) -> Replay | None:
        """None if it is time to make one. If the device is to answer, this raises the reason."""
        reason = ""
        for key in self._keys_of(call):
            outcome = self._outcome_of(key)
            if isinstance(outcome, Replay):
                return outcome
            if isinstance(outcome, str):
                reason = reason or outcome
                continue
            if self._attempts < _FREE_TRACES or outcome >= _PATIENCE or self._fitting(key, call):
                return None
            self._note_changes(call, key)
            self._store(key, outcome + 1, call)
            reason = reason or "What it reads keeps changing."
            break
        raise UnsupportedError(reason)

    def _keys_of(self, call: Call) -> Iterator[_Key]:
        """The first has the most live numbers. The later ones fix more, for code that needs values."""
        snapshot = call.snapshot
        numbers = snapshot.numbers
        tracked = [path for path, value in numbers.items() if is_tracked(value)]
        arguments = [path for path in numbers if call.is_argument(path) and is_real(numbers[path])]
        choices = (
            {*tracked, *arguments, *self._changing},
            {*tracked, *(path for path in arguments if shape_of(numbers[path]))},
            {*tracked},
        )
        structure = call.settings, tuple(snapshot.structure.items()), tuple(tracked)
        shapes = tuple(map(shape_of, numbers.values()))
        for live in choices:
            fixed = [comparable(value, path) for path, value in numbers.items() if path not in live]
            paths = tuple(path for path in numbers if path in live)
            yield _Key((structure, tuple(fixed)), paths, shapes)

    def _run_and_trace(self, qnode: Any, args: Any, kwargs: Any) -> Any:
        """This call runs on the device, which shows what code the function runs."""
        watched = copy.copy(qnode)
        watched.func = functools.wraps(qnode.func)(self._code.watching()(qnode.func))
        results = watched.run_on_device(args, kwargs)
        try:
            with warnings.catch_warnings(action="ignore"), qml.QueuingManager.stop_recording():
                self.why_not_traced = self._trace(qnode, args, kwargs, results)
        except Exception as error:  # It may read values of any kind.
            self.why_not_traced = _reason(error)
        return results

    def _trace(self, qnode: Any, args: Any, kwargs: Any, results: Any) -> str | None:
        """Store a replay for this call, or else the reason, which is also returned."""
        call = Call(qnode, args, kwargs, self._code, self._counters)
        try:
            call, tape = self._rehearsed(call)
        except Exception as error:  # A function that reads a counter may raise anything.
            self._attempts += 1
            for key in self._keys_of(call):
                self._store(key, _reason(error), call)
            return _reason(error)
        self._note_changes(call, next(self._keys_of(call)), tape.batch_size)
        reason = None
        for key in self._keys_of(call):
            outcome = self._outcome_of(key)
            if isinstance(outcome, int):
                outcome = self._attempt(call, key, tape, results)
                # A transform or a gate's decomposition may have run more of the user's code.
                again = call.renewed(self._counters)
                if again.snapshot.structure != call.snapshot.structure:
                    return self._trace(qnode, args, kwargs, results)
                self._store(key, outcome, call)
            if isinstance(outcome, Replay):
                return None
            reason = reason or outcome
        return reason

    def _rehearsed(self, call: Call) -> tuple[Call, Any]:
        """The call with all its counters known, and its tape."""
        tape, counters = call.rehearse()
        if not counters:
            return call, tape
        if self._counters.issuperset(counters):
            raise UnsupportedError(f"It changes {counters[0]}.")
        self._counters = self._counters.union(counters)
        return self._rehearsed(call.renewed(self._counters))

    def _attempt(self, call: Call, key: _Key, tape: Any, results: Any) -> Replay | str:
        numbers = call.snapshot.numbers
        found = self._fitting(key, call)
        self._attempts += found is None
        try:
            with refusing_random_draws(), self._code.watching(), _outside_jax_transformations():
                live = sorted(key.live, key=lambda path: framework_of(numbers[path]) is None)
                found = found or trace(call, live, tape.batch_size)
                found.check_batch(call)
            if self._code.has_drawn_entropy:
                return "It draws random numbers."
            return Replay(found, numbers, results, len(tape.measurements))
        except Exception as error:  # The user's code may raise anything when it is given symbols.
            return _reason(error)

    def _fitting(self, key: _Key, call: Call) -> Trace | None:
        """A trace that was made for another length of batch."""
        related = [
            outcome.trace
            for other, (outcome, _) in self._entries.items()
            if isinstance(outcome, Replay) and other._replace(shapes=key.shapes) == key
        ]
        return next((each for each in related if each.layout.holds(call.snapshot.numbers)), None)

    def _note_changes(self, call: Call, key: _Key, batch_size: int | None = None) -> None:
        """A number stays a constant of the trace until it is seen to change, or may be a batch."""
        numbers = call.snapshot.numbers
        for path, value in numbers.items():
            if path not in key.live and (is_real(value) or (is_whole(value) and shape_of(value))):
                now = comparable(value, path)
                holds_batch = batch_size in shape_of(value) and is_real(value)
                if self._last_values.setdefault(path, now) != now or holds_batch:
                    self._changing.add(path)

    def _outcome_of(self, key: _Key) -> Replay | str | int:
        entry = self._entries.get(key)
        return 0 if entry is None else entry.outcome

    def _store(self, key: _Key, outcome: Replay | str | int, call: Call) -> None:
        self._entries.pop(key, None)
        if len(self._entries) >= _MOST_ENTRIES:
            counts = (old for old, entry in self._entries.items() if isinstance(entry.outcome, int))
            del self._entries[next(counts, next(iter(self._entries)))]
        self._entries[key] = _Entry(outcome, call.snapshot.identified)


def _reason(error: Exception) -> str:
    return error.problem if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _outside_jax_transformations() -> AbstractContextManager[Any]:
    """Under `jax.jit`, even arithmetic on constants would give tracers."""
    jax = sys.modules.get("jax")
    return jax.core.eval_context() if jax else nullcontext()
