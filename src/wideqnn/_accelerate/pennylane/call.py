"""One call of a QNode, which can be run again with other numbers, and what its function does."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pennylane as qml

from wideqnn._accelerate.pennylane.executed import ExecutedCode
from wideqnn._accelerate.pennylane.numbers import concrete
from wideqnn._accelerate.pennylane.snapshot import Snapshot
from wideqnn._errors import UnsupportedError


class WriteOnly:
    """It stands for a count of calls, or a list of them. Any use of its value is an error."""

    def _write(self, *values: Any) -> "WriteOnly":
        leaves = qml.pytrees.flatten(values)[0]
        if not all(isinstance(leaf, int | str | WriteOnly | None) for leaf in leaves):
            raise UnsupportedError("It stores some of its numbers outside itself.")
        return self

    def _read(self, *_: Any) -> Any:
        raise UnsupportedError("It reads a variable that changes while it runs.")

    append = add = __add__ = __getitem__ = __setitem__ = _write
    __bool__ = __eq__ = __hash__ = __iter__ = __len__ = __index__ = __float__ = _read
    __array__ = __str__ = _read


class Call:
    """`counters` are the paths at which the function counts its calls, as far as that is known."""

    def __init__(
        self, qnode: Any, args: Any, kwargs: Any, code: ExecutedCode, counters: frozenset[str]
    ) -> None:
        self.qnode = qnode
        self.code = code
        self.counters = counters
        self._name = getattr(qnode.func, "__name__", "function").strip("<>") + "()"
        self._transforms: dict[str, Any] = {
            f"transform {place}": (item.tape_transform, item.args, item.kwargs)
            for place, item in enumerate(qnode.compile_pipeline)
        }
        device = qnode.device
        while hasattr(device, "original_device"):
            self._transforms[f"transform {len(self._transforms)}"] = device.targs, device.tkwargs
            device = device.original_device
        self._arguments = args, kwargs
        self.snapshot = self._snapshot({"args": args, "kwargs": kwargs, self._name: qnode.func})
        self.settings = qnode.device, qnode.interface, qnode.execute_kwargs["mcm_method"]

    def renewed(self, counters: frozenset[str]) -> "Call":
        """The same call, with what has since been learnt of its code and its counters."""
        return Call(self.qnode, *self._arguments, self.code, counters)

    @staticmethod
    def is_argument(path: str) -> bool:
        return path.startswith(("args[", "kwargs["))

    def run(self, numbers: Mapping[str, Any]) -> Any:
        """Run the function with these numbers, by path."""
        with self.replacing(numbers) as live:
            return self._function_of(live)()

    def replacing(self, numbers: Mapping[str, Any]) -> Any:
        return self.snapshot.replacing(dict.fromkeys(self.counters, WriteOnly()) | dict(numbers))

    def rehearse(self) -> tuple[Any, list[str]]:
        """The function's tape, and the paths at which it counts. It may have no other effect."""
        with self.replacing({}) as live, refusing_random_draws():
            before = self._snapshot(live)
            contents = {path: _contents_of(value) for path, value in before.numbers.items()}
            tape = qml.tape.make_qscript(self._function_of(live))()
            after = self._snapshot(live)
        for path in sorted(before.numbers.keys() | after.numbers.keys()):
            value = after.numbers.get(path)
            if value is not before.numbers.get(path) or _contents_of(value) != contents[path]:
                raise UnsupportedError(f"It changes {path}.")
        return tape, [
            path for path, kind in before.structure.items() if after.structure.get(path) != kind
        ]

    def _function_of(self, live: Mapping[str, Any]) -> Callable[[], Any]:
        return lambda: live[self._name](*live["args"], **live["kwargs"])

    def _snapshot(self, live: Mapping[str, Any]) -> Snapshot:
        return Snapshot(live, self._transforms, self.code, self.counters)


def _contents_of(number: Any) -> bytes | None:
    array = concrete(number)
    return None if array is None else array.tobytes()


@contextmanager
def refusing_random_draws() -> Iterator[None]:
    """The global generators are left as they were, so a seeded script draws what it did before."""
    generators: list[tuple[Any, Any]] = [
        (random.getstate, random.setstate),
        (np.random.get_state, np.random.set_state),
    ]
    if torch := sys.modules.get("torch"):
        generators.append((torch.get_rng_state, torch.set_rng_state))
    if torch and torch.cuda.is_initialized():
        generators.append((torch.cuda.get_rng_state, torch.cuda.set_rng_state))
    states = [get() for get, _ in generators]
    try:
        yield
    finally:
        moved = [not _is_same(get(), old) for (get, _), old in zip(generators, states, strict=True)]
        for (_, restore), state in zip(generators, states, strict=True):
            restore(state)
    if any(moved):
        raise UnsupportedError("It draws random numbers.")


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple):
        return all(map(np.array_equal, first, second))
    return bool(first.equal(second))
