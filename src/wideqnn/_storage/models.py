"""Networks and mixtures as plain values."""

from typing import Any

from wideqnn._checks import real_array
from wideqnn._meanfield.mixture import Mixture, as_mixture
from wideqnn._meanfield.mixture_function import MixtureFunction
from wideqnn._models.function import ImportSource
from wideqnn._models.model import function_of
from wideqnn._models.network import Network, as_network
from wideqnn._models.network_function import NetworkFunction
from wideqnn._storage.circuits import circuit_fields, read_circuit, read_observable_arrays


def network_fields(network: Network) -> dict[str, Any]:
    function = function_of(network)
    return {
        "circuit": circuit_fields(function.circuit),
        "observables": function.observables._asdict(),
        "init": function.computation.init,
        "centered": function.is_centered,
        "default_observable": function.has_default_observable,
        "norm": function.norm,
        "tolerance": function.tolerance,
        "budget": function.budget,
        "strategy": function.computation.strategy,
        "source": function.source and function.source._asdict(),
    }


def read_network(fields: dict[str, Any]) -> Network:
    # The public constructor checks all but the observable, which it is not given.
    unmeasured = Network(
        read_circuit(fields["circuit"]),
        {},
        fields["norm"],
        fields["init"],
        tolerance=fields["tolerance"],
        budget=fields["budget"],
        strategy=fields["strategy"],
    )
    function = NetworkFunction(
        _measuring(function_of(unmeasured), fields["observables"]).computation,
        unmeasured.norm,
        is_centered=bool(fields["centered"]),
        has_default_observable=bool(fields["default_observable"]),
    )
    if source := fields["source"]:
        weights = source["weights"]
        if weights is not None:
            weights = real_array(weights, "The imported weights").reshape(function.num_weights)
        function.source = ImportSource(str(source["kind"]), weights)
    return as_network(function)


def mixture_fields(mixture: Mixture) -> dict[str, Any]:
    return {
        "network": mixture.network,
        "experts": mixture.experts,
        "observables": [network.observables._asdict() for network in function_of(mixture).networks],
    }


def read_mixture(fields: dict[str, Any]) -> Mixture:
    mixture = Mixture(fields["network"], fields["experts"])
    expert = function_of(mixture.network)
    networks = [_measuring(expert, observables) for observables in fields["observables"]]
    return as_mixture(MixtureFunction(expert, mixture.experts, networks))


def _measuring(function: NetworkFunction, observables: dict[str, Any]) -> NetworkFunction:
    return function.rebuilt(
        observables=read_observable_arrays(observables, function.circuit.num_qubits)
    )
