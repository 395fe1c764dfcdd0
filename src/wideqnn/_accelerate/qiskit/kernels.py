"""Fidelity kernels that simulate each row once, and not a circuit for each pair of rows."""

from typing import Any

import numpy as np
from qiskit_machine_learning.kernels import FidelityQuantumKernel, TrainableFidelityQuantumKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute

from wideqnn._accelerate.qiskit.cached import KeepsNetwork
from wideqnn._accelerate.qiskit.primitives import frequencies, is_exact_sampler, is_ideal
from wideqnn._analysis.kernels import fidelity_kernel
from wideqnn._arrays import Floats
from wideqnn._interop.primitives.structure import key_of
from wideqnn._interop.qiskit_import import from_qiskit
from wideqnn._models.network import as_network


class AcceleratedKernel(KeepsNetwork, FidelityQuantumKernel):
    def evaluate(self, x_vec: Floats, y_vec: Floats | None = None) -> Floats:
        sampler = _sampler_of(self.fidelity)
        circuit = self.feature_map
        function = is_ideal(sampler) and self._function_for(
            key_of(circuit), lambda: from_qiskit(circuit, inputs=circuit.parameters)
        )
        if not function:
            return super().evaluate(x_vec, y_vec)
        x_vec, y_vec = self._validate_input(x_vec, y_vec)
        is_symmetric = y_vec is None or np.array_equal(x_vec, y_vec)
        others = None if is_symmetric else self._rows(y_vec)
        kernel = fidelity_kernel(as_network(function), self._rows(x_vec), others)
        if is_exact_sampler(sampler):
            return kernel  # It is positive semidefinite already.
        kernel = frequencies(sampler, kernel[..., None])[..., 0]
        if not is_symmetric:
            return kernel
        kernel = np.triu(kernel) + np.triu(kernel, 1).T
        return self._make_psd(kernel) if self.enforce_psd else kernel

    def _rows(self, features: Any) -> Any:
        return features

    def _make_psd(self, kernel_matrix: Floats) -> Floats:
        """Qiskit's own does not use the symmetry, and takes longer than all the rest."""
        values, vectors = np.linalg.eigh(kernel_matrix)
        return (vectors * np.maximum(values, 0)) @ vectors.T


class AcceleratedTrainableKernel(AcceleratedKernel, TrainableFidelityQuantumKernel):
    def _rows(self, features: Any) -> Any:
        return self._parameter_array(features)


def _sampler_of(fidelity: Any) -> Any:
    """The sampler, if the fidelity is the chance that it measures all zeros at its default shots."""
    state = vars(fidelity)
    is_global = type(fidelity) is ComputeUncompute and not state["_local"]
    return state["_sampler"] if is_global and not state["_default_options"] else None
