"""Working arrays that last from one call to the next, and go when their owner does."""

import threading
from typing import Any

import numpy as np

from wideqnn._arrays import Array

_MOST_KEPT_BYTES = 1 << 31  # Beside work on larger arrays, allocating them again costs little.
_ALIGNMENT = 64


class Workspace(threading.local):
    """Each thread has arrays of its own, and keeps at most `most_bytes` of them between calls."""

    def __init__(self, most_bytes: float) -> None:
        self._most_bytes = min(most_bytes, _MOST_KEPT_BYTES)
        self._arrays: dict[str, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, (self._most_bytes,)

    def array(self, name: str, size: int, dtype: type[np.floating] = np.float64) -> Array:
        """An aligned array with the room of at least `size` doubles, and arbitrary contents.

        It is good until this thread asks for that name again.
        """
        array = self._arrays.get(name)
        if array is None or len(array) < size:
            array = self._new_array(name, size)
        return array if dtype is np.float64 else array.view(dtype)

    def _new_array(self, name: str, size: int) -> Array:
        self._arrays.pop(name, None)
        room = (self._most_bytes - sum(each.nbytes for each in self._arrays.values())) / 8
        # With a little to spare, the next call that needs slightly more allocates nothing.
        spare = np.zeros(int(max(min(size + size // 8, room), size)) + _ALIGNMENT // 8)
        array = spare[-spare.ctypes.data % _ALIGNMENT // 8 :]
        if size <= room:
            self._arrays[name] = array
        return array
