"""One bounded store of compiled shapes, shared by all networks.

Only pure functions of a shape, or of a whole program's structure, go in. So a network gets the same
recipes, and the same bits in its results, whatever was planned before it.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

from wideqnn._arrays import Array

MOST_BYTES = 1 << 27
_BYTES_PER_ENTRY = 2000  # of Python objects, beside the arrays
Result = TypeVar("Result")
Compiler = TypeVar("Compiler", bound=Callable[..., Any])


class ShapeCache:
    """When it is full, it drops what has gone unused for longest."""

    def __init__(self, most_bytes: float | None = None) -> None:
        self._most_bytes = most_bytes
        self.nbytes = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.nbytes = 0

    def __call__(self, compiler: Compiler) -> Compiler:
        """Remember `compiler(shape, *options)`. A large result must tell its `nbytes`."""

        @wraps(compiler)
        def remembered(shape: Array, *options: Hashable) -> Any:
            key = (compiler, shape.tobytes(), options)
            return self.get(key, lambda: compiler(shape, *options), shape.nbytes)

        return cast(Compiler, remembered)

    def get(self, key: Hashable, make: Callable[[], Result], key_bytes: int = 0) -> Result:
        """What `make` gave for this key before, or else what it gives now."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return cast(Result, self._entries[key][0])
        result = make()
        self._add(key, result, key_bytes + getattr(result, "nbytes", 0) + _BYTES_PER_ENTRY)
        return result

    def _add(self, key: Hashable, result: Any, size: int) -> None:
        most_bytes = self._most_bytes or MOST_BYTES
        with self._lock:
            if size > most_bytes or key in self._entries:
                return
            self._entries[key] = (result, size)
            self.nbytes += size
            while self.nbytes > most_bytes:
                _, (_, dropped) = self._entries.popitem(last=False)
                self.nbytes -= dropped


by_shape = ShapeCache()
