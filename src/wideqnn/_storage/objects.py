"""Objects as JSON values and arrays. Only the kinds listed here can be stored or read back."""

from dataclasses import fields
from importlib import import_module
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._budget import Budget
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.laws import Normal, Uniform
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import InputError
from wideqnn._forecast.coding import Standardiser
from wideqnn._forecast.forecast import Forecast
from wideqnn._meanfield.mixture import Mixture
from wideqnn._models.copies import Copies
from wideqnn._models.network import Network
from wideqnn._storage.circuits import circuit_fields, read_circuit, read_observable_arrays
from wideqnn._storage.fitted import check_fitted
from wideqnn._training.flow import GradientFlow
from wideqnn._training.optimizers import Adam, GradientDescent

_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Adam, Budget, GradientDescent, GradientFlow, Normal, Strategy, Uniform)
}


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple) and not isinstance(value, Standardiser):
            return [self.encode(item) for item in value]
        if isinstance(value, np.ndarray) and value.dtype != object:
            self.arrays.append(value)
            return {"type": "array", "index": len(self.arrays) - 1}
        kind, own = _fields(value)
        return {"type": kind, "fields": {name: self.encode(item) for name, item in own.items()}}


def _fields(value: Any) -> tuple[str, dict[str, Any]]:
    kind = type(value).__name__
    if _RECORDS.get(kind) is type(value):
        return kind, {field.name: getattr(value, field.name) for field in fields(value)}
    if type(value).__module__.startswith("wideqnn._estimators"):
        return "estimator", _estimator_fields(value)
    match value:
        case dict() if all(isinstance(key, str) for key in value):
            return "dict", value
        case np.ndarray():
            return "labels", {"items": value.tolist()}
        case Standardiser():
            return "Standardiser", value._asdict()
        case Circuit():
            return "Circuit", circuit_fields(value._freeze())
        case Network():
            core = value._core
            own = {
                "circuit": circuit_fields(core.circuit),
                "observables": core.observables._asdict(),
                "init": core.init,
            }
            flags = {
                "centered": value._is_centered,
                "default_observable": value._has_default_observable,
            }
            return "Network", own | flags | {
                "norm": value.norm,
                "budget": value.budget,
                "strategy": core.strategy,
            }
        case Copies():
            return "Copies", {"network": value.network, "copies": value.num_outputs}
        case Mixture():
            observables = [network._core.observables._asdict() for network in value._networks]
            return "Mixture", {
                "network": value.network,
                "experts": value.experts,
                "observables": observables,
            }
        case Forecast():  # its matrices are n × n, and cheaper to find again than to store
            return "Forecast", value._arguments
    raise InputError(
        f"A {kind} cannot be saved. Circuits, models, fitted estimators, arrays and dicts of them can."
    )


def _estimator_fields(estimator: Any) -> dict[str, Any]:
    fitted = {
        name: item
        for name, item in vars(estimator).items()
        if name.endswith("_") and name[0] != "_"
    }
    if not fitted:
        raise InputError(
            f"This {type(estimator).__name__} is not fitted, so there is nothing to save."
        )
    parameters = estimator.get_params(deep=False)
    del parameters["device"]  # a file must open on any machine
    # Code cannot be stored, and nor can a generator; what they gave is in the fitted model.
    parameters["circuit"] = (
        estimator._given_network(estimator.n_features_in_)
        if callable(parameters["circuit"])
        else parameters["circuit"]
    )
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    return {"name": type(estimator).__name__, "parameters": parameters, "fitted": fitted}


class Decoder:
    def __init__(self, arrays: list[Array], device: str) -> None:
        self._arrays, self._device = dict(enumerate(arrays)), device

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value["type"] == "array":
            return self._arrays.pop(value["index"])
        built = _build(
            value["type"], {name: self.decode(item) for name, item in value["fields"].items()}
        )
        return built.on(self._device) if isinstance(built, Network) else built


def _build(kind: str, own: dict[str, Any]) -> Any:
    match kind:
        case "dict":
            return own
        case "labels":
            return np.array(own["items"], object)
        case "Standardiser":
            return Standardiser(**own)
        case "Circuit":
            return read_circuit(own)
        case "Network":
            circuit = read_circuit(own["circuit"])
            network = Network(
                circuit,
                {},
                own["norm"],
                own["init"],
                budget=own["budget"],
                strategy=own["strategy"],
            )
            flags = {
                "_is_centered": bool(own["centered"]),
                "_has_default_observable": bool(own["default_observable"]),
            }
            return _measuring(network, own["observables"])._changed(**flags)
        case "Copies":
            return Copies(**own)
        case "Mixture":
            mixture = Mixture(own["network"], own["experts"])
            mixture._measure([_measuring(mixture.network, item) for item in own["observables"]])
            return mixture
        case "Forecast":
            return Forecast(**own)
        case "estimator":
            module = import_module("wideqnn.estimators")
            estimator = {name: getattr(module, name) for name in module.__all__}[own["name"]](
                **own["parameters"]
            )
            vars(estimator).update(
                {
                    name: item
                    for name, item in own["fitted"].items()
                    if name.endswith("_") and name[0] != "_"
                }
            )
            check_fitted(estimator)
            return estimator
    return _RECORDS[kind](**own)


def _measuring(network: Network, observables: dict[str, Any]) -> Network:
    return network._rebuilt(
        network._core.circuit, read_observable_arrays(observables, network.num_qubits)
    )
