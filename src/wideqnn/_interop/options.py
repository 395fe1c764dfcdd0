"""The options that importers pass on to `Network`."""

from typing import TypedDict

from wideqnn._budget import Budget
from wideqnn._circuit.laws import Law
from wideqnn._compile.strategy import Strategy


class NetworkOptions(TypedDict, total=False):
    norm: float
    init: Law | None
    budget: Budget | None
    strategy: Strategy | None
    tolerance: float | None
