"""The network that a stand-in keeps between calls."""

from collections.abc import Callable, Hashable
from typing import Any

from wideqnn._errors import TooCostlyError, UnsupportedError
from wideqnn._models.model import function_of
from wideqnn._models.network import Network
from wideqnn._models.network_function import NetworkFunction


class KeepsNetwork:
    """Copies and pickles leave the network out."""

    _kept: tuple[Hashable, NetworkFunction | None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}

    def _function_for(self, key: Hashable, make: Callable[[], Network]) -> NetworkFunction | None:
        """None if the source cannot be imported. Then the primitive is run, as it was before."""
        if self._kept is None or self._kept[0] != key:
            try:
                self._kept = key, function_of(make())
            except (UnsupportedError, TooCostlyError):
                self._kept = key, None
        return self._kept[1]
