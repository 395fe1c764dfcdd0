"""Objects as JSON values and arrays. Only the kinds listed here can be stored or read back."""

from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit.circuit import Circuit, freeze
from wideqnn._errors import InputError
from wideqnn._forecast.forecast import Forecast
from wideqnn._meanfield.mixture import Mixture
from wideqnn._models.copies import Copies
from wideqnn._models.head import Head
from wideqnn._models.network import Network
from wideqnn._storage.circuits import circuit_fields, read_circuit
from wideqnn._storage.estimators import estimator_fields, is_estimator, read_estimator
from wideqnn._storage.migration import migrated
from wideqnn._storage.models import mixture_fields, network_fields, read_mixture, read_network
from wideqnn._storage.records import RECORD_NAMES, RECORDS, record_fields


class Encoder:
    """Turns an object into a JSON value, and collects the `arrays` that this refers to."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, np.ndarray) and value.dtype != object:
            self.arrays.append(value)
            return {"type": "array", "index": len(self.arrays) - 1}
        kind, fields = _kind_and_fields(value)
        return {"type": kind, "fields": {name: self.encode(item) for name, item in fields.items()}}


class Decoder:
    """Builds the object that a JSON value stands for, in a file of this format version."""

    def __init__(self, arrays: list[Array], version: int, device: str) -> None:
        self._arrays = dict(enumerate(arrays))
        self._version = version
        self._device = device

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value["type"] == "array":
            return self._arrays.pop(value["index"])  # One array may not stand for many.
        kind = value["type"]
        fields = {name: self.decode(item) for name, item in value["fields"].items()}
        built = _build(*migrated(kind, fields, self._version))
        return built.on(self._device) if isinstance(built, Network) else built


def _kind_and_fields(value: Any) -> tuple[str, dict[str, Any]]:
    if type(value) in RECORD_NAMES:
        return RECORD_NAMES[type(value)], record_fields(value)
    match value:
        case dict() if all(isinstance(key, str) for key in value):
            return "dict", value
        case dict() if all(isinstance(key, str | int | float | np.generic) for key in value):
            return "mapping", {"keys": list(value), "values": list(value.values())}
        case np.ndarray():
            return "labels", {"items": value.tolist()}
        case Circuit():
            return "Circuit", circuit_fields(freeze(value))
        case Network():
            return "Network", network_fields(value)
        case Copies():
            return "Copies", {"network": value.network, "copies": value.num_outputs}
        case Head():
            return "Head", {"model": value.model, "outputs": value.outputs}
        case Mixture():
            return "Mixture", mixture_fields(value)
        case Forecast():  # Its matrices are n × n, and cheaper to find again than to store.
            return "Forecast", value.arguments()
    if is_estimator(value):
        return "estimator", estimator_fields(value)
    raise InputError(
        f"A {type(value).__name__} cannot be saved. Circuits, models, forecasts, fitted "
        "estimators, arrays and dicts of them can."
    )


def _build(kind: str, fields: dict[str, Any]) -> Any:
    match kind:
        case "dict":
            return fields
        case "mapping":
            return dict(zip(fields["keys"], fields["values"], strict=True))
        case "labels":
            return np.array(fields["items"], object)
        case "Circuit":
            return read_circuit(fields)
        case "Network":
            return read_network(fields)
        case "Copies":
            return Copies(**fields)
        case "Head":
            return Head(**fields)
        case "Mixture":
            return read_mixture(fields)
        case "Forecast":
            return Forecast(**fields)
        case "estimator":
            return read_estimator(fields)
    return RECORDS[kind](**fields)
