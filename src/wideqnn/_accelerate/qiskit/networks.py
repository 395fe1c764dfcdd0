"""Networks that call the engine directly, as a primitive's checks and results cost more than it."""

import copy
from typing import Any

import numpy as np
from qiskit_machine_learning.gradients import ParamShiftSamplerGradient
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from qiskit_machine_learning.primitives import QMLSampler

from wideqnn._accelerate.qiskit.cached import KeepsNetwork
from wideqnn._accelerate.qiskit.primitives import (
    ExactEstimator,
    frequencies,
    is_analytic,
    is_exact_sampler,
    is_ideal,
    primitive_of,
)
from wideqnn._arrays import Floats, owners_of
from wideqnn._checks import real_array
from wideqnn._interop.primitives.estimator_gradient import EstimatorGradient
from wideqnn._interop.primitives.sampler_gradient import SamplerGradient
from wideqnn._interop.primitives.structure import key_of
from wideqnn._interop.qiskit_import import from_qiskit
from wideqnn._models.network import Network
from wideqnn._models.network_function import NetworkFunction

_MOST_INTERPRETED_BITS = 16
_PAULI_ROTATIONS = ("rx", "ry", "rz", "p", "rxx", "ryy", "rzz", "rzx")
_Gradients = tuple[Floats | None, Floats | None]


class _Direct(KeepsNetwork):
    """What the two networks share. Their `_circuit` is a copy that no caller can change."""

    _circuit: Any
    num_inputs: int
    num_weights: int
    input_gradients: bool

    def _arrays(
        self, inputs: Floats | None, weights: Floats | None
    ) -> tuple[Floats, Floats] | None:
        """theta and X, or None if the call is one that Qiskit should refuse in its own words."""
        X = np.empty((1, 0)) if inputs is None else inputs
        theta = np.empty(0) if weights is None else weights
        sizes = X.shape[1], len(theta)
        if sizes != (self.num_inputs, self.num_weights) or not any(sizes) or not len(X):
            return None
        return real_array(theta, "weights")[None], real_array(X, "input_data")

    def _parameters(self) -> dict[str, Any]:
        parameters = list(self._circuit.parameters)
        return {"inputs": parameters[: self.num_inputs], "weights": parameters[self.num_inputs :]}

    def _gradients(self, function: NetworkFunction, theta: Floats, X: Floats) -> _Gradients:
        _, by_weights, by_inputs = function.jacobians(theta, X, self.input_gradients)
        return by_inputs[0] if self.input_gradients else None, by_weights[0]


class AcceleratedEstimatorQNN(_Direct, EstimatorQNN):
    def _forward(self, input_data: Floats | None, weights: Floats | None) -> Any:
        arrays = self._arrays(input_data, weights)
        if not (arrays and is_ideal(self.estimator) and (function := self._function())):
            return super()._forward(input_data, weights)
        values = function.values(*arrays)[0]
        precision = self.default_precision
        precision = self.estimator.default_precision if precision is None else precision
        if not precision or type(self.estimator) is ExactEstimator:
            return values
        # Each observable is a pub, at which an integer seed starts again.
        seed = self.estimator.seed
        return np.transpose([np.random.default_rng(seed).normal(v, precision) for v in values.T])

    def _backward(self, input_data: Floats | None, weights: Floats | None) -> _Gradients:
        is_exact = type(self.gradient) is EstimatorGradient and is_ideal(
            primitive_of(self.gradient)
        )
        arrays = self._arrays(input_data, weights)
        if arrays and is_exact and (function := self._function()):
            return self._gradients(function, *arrays)
        return super()._backward(input_data, weights)

    def _function(self) -> NetworkFunction | None:
        observables = list(self.observables)
        return self._function_for(
            key_of(observables),
            lambda: from_qiskit(self._circuit, **self._parameters(), observable=observables),
        )


class AcceleratedSamplerQNN(_Direct, SamplerQNN):
    def _forward(self, input_data: Floats | None, weights: Floats | None) -> Any:
        arrays = self._arrays(input_data, weights)
        if not (arrays and is_ideal(self.sampler) and (function := self._function())):
            return super()._forward(input_data, weights)
        return self._shaped(frequencies(self.sampler, function.values(*arrays)[0]))

    def _backward(self, input_data: Floats | None, weights: Floats | None) -> _Gradients:
        is_own = type(self.gradient) is SamplerGradient
        sampler = primitive_of(self.gradient) if is_own or is_analytic(self.gradient) else None
        arrays = self._arrays(input_data, weights)
        if arrays and is_ideal(sampler) and (function := self._function()):
            if is_own or is_exact_sampler(sampler):
                by_inputs, by_weights = self._gradients(function, *arrays)
                return self._shaped(by_inputs), self._shaped(by_weights)
            is_shifted = type(self.gradient) is ParamShiftSamplerGradient
            if is_shifted and not self.input_gradients and _has_two_shifts_each(function):
                return None, self._shaped(_measured_jacobian(function, sampler, *arrays))
        return super()._backward(input_data, weights)

    def _function(self) -> NetworkFunction | None:
        bits = min(self._circuit.num_clbits, self.num_virtual_qubits)
        if bits > _MOST_INTERPRETED_BITS:
            return None
        try:
            outputs = np.array(list(map(self.interpret, range(2**bits))), int).tobytes()
        except (LookupError, ValueError):  # It knows only the results that can occur.
            return None
        return self._function_for((outputs, self.output_shape), self._network)

    def _network(self) -> Network:
        """The public `circuit` is the caller's own, and may have changed since."""
        parameters = self._parameters()
        source: Any = copy.copy(self)
        vars(source).update(
            sampler=QMLSampler(),
            _org_circuit=self._circuit,
            _input_params=parameters["inputs"],
            _weight_params=parameters["weights"],
        )
        return from_qiskit(source)

    def _shaped(self, array: Floats | None) -> Any:
        """From (rows, outputs, …) to Qiskit's own shape and kind of array."""
        if array is None:
            return None
        array = array.reshape(len(array), *self.output_shape, *array.shape[2:])
        if not self.sparse:
            return array
        from sparse import COO

        return COO.from_numpy(array)


def _has_two_shifts_each(function: NetworkFunction) -> bool:
    """Whether each weight is the angle of one Pauli rotation, and enters nothing else."""
    circuit = function.circuit
    nodes = circuit.parameters["node"]
    is_weight = (nodes >= 0) & (nodes < circuit.num_weights)
    gates = circuit.gates[owners_of(circuit.parameter_starts())[is_weight]]
    operands = np.append(circuit.nodes["left"]["node"], circuit.nodes["right"]["node"])
    return bool(
        np.array_equal(np.sort(nodes[is_weight]), np.arange(circuit.num_weights))
        and (np.abs(circuit.parameters["scale"][is_weight]) == 1).all()
        and not ((operands >= 0) & (operands < circuit.num_weights)).any()
        and all(circuit.definitions[gate].name in _PAULI_ROTATIONS for gate in set(gates.tolist()))
    )


def _measured_jacobian(function: NetworkFunction, sampler: Any, theta: Floats, X: Floats) -> Floats:
    """The parameter-shift rule, with the sampler's shots for each shifted circuit."""
    shifts = np.pi / 2 * np.eye(function.num_weights)
    above, below = (frequencies(sampler, function.values(theta + s, X)) for s in (shifts, -shifts))
    return np.moveaxis((above - below) / 2, 0, -1)
