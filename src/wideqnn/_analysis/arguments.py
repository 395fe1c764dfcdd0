"""What the kernels and the measures share: a circuit as their subject, and networks made from it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.observables import read_observables
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._models.computation import Computation
from wideqnn._models.model import function_of
from wideqnn._models.network import Network
from wideqnn._models.network_function import NetworkFunction
from wideqnn._states.steps import has_noise

_Plan = TypeVar("_Plan")
_PLANS: WeakKeyDictionary[Computation, dict[str, tuple[Hashable, Any]]] = WeakKeyDictionary()


def planned(
    function: NetworkFunction, name: str, make: Callable[[], _Plan], options: Hashable = None
) -> _Plan:
    """What `make` gives. The last of each name is kept for as long as the network is."""
    plans = _PLANS.setdefault(function.computation, {})
    plan = plans.get(name)
    if plan is None or plan[0] != options:
        plan = plans[name] = options, make()
    return cast(_Plan, plan[1])


def read_circuit(circuit: Any) -> NetworkFunction:
    """A network lends its `init`, budget and device. Its observable, norm and centring are ignored."""
    if isinstance(circuit, Circuit):
        circuit = Network(circuit)
    if not isinstance(circuit, Network):
        raise InputError(f"This needs a wq.Circuit or a wq.Network, not {circuit!r:.80}.")
    return function_of(circuit).changed(norm=1.0, is_centered=False)


def read_one_theta(function: NetworkFunction, theta: Any) -> Floats:
    """One model's weights, (1, P). They may be left out if there are none."""
    if theta is None and function.num_weights:
        raise InputError(f"theta is missing, but the circuit has {function.num_weights} weights.")
    weights, single = function.shapes.read_weights([] if theta is None else theta)
    if not single:
        raise InputError(f"theta must have shape ({function.num_weights},), not {weights.shape}.")
    return weights


def read_some_inputs(function: NetworkFunction, X: Any) -> Floats:
    """Rows (n, d), from those or from one row (d,)."""
    if np.ndim(X) == 1:
        X = X.to_frame().T if hasattr(X, "to_frame") else [X]
    rows = function.shapes.read_inputs(X)
    if not len(rows):
        raise InputError("X has no rows.")
    return rows


def read_one_row(function: NetworkFunction, x: Any) -> Floats:
    """(1, d)."""
    rows = read_some_inputs(function, x)
    if len(rows) > 1:
        raise InputError(f"x must be one row of inputs, not {len(rows):,}.")
    return rows


def measuring(function: NetworkFunction, observable: Any) -> NetworkFunction:
    return function.rebuilt(observables=read_observables(observable, function.circuit.num_qubits))


def with_bloch_vectors(function: NetworkFunction) -> NetworkFunction:
    """The circuit with the outputs ⟨X⟩, ⟨Y⟩ and ⟨Z⟩ of each qubit in turn."""
    qubits = range(function.circuit.num_qubits)
    words = (f"{letter}{qubit}" for qubit in qubits for letter in "XYZ")
    return planned(function, "Bloch vectors", lambda: measuring(function, list(words)))


def refuse_noise(function: NetworkFunction, purpose: str) -> None:
    if has_noise(function.circuit):
        raise UnsupportedError(f"{purpose} is defined for pure states, but the circuit has noise.")
