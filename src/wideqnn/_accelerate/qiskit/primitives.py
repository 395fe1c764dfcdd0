"""This library's primitives in place of those that simulate, with their settings."""

import copy
from typing import Any

import numpy as np
from qiskit.primitives import BaseEstimatorV2, StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning.gradients import (
    DerivativeType,
    LinCombEstimatorGradient,
    LinCombSamplerGradient,
    ParamShiftEstimatorGradient,
    ParamShiftSamplerGradient,
)
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler
from qiskit_machine_learning.state_fidelities import ComputeUncompute

from wideqnn._arrays import Floats
from wideqnn._errors import UnsupportedError
from wideqnn._interop.primitives.estimator import Estimator, expectations_of
from wideqnn._interop.primitives.estimator_gradient import EstimatorGradient
from wideqnn._interop.primitives.sampler import Sampler
from wideqnn._interop.qiskit.neural_networks import aer_noise_model, is_aer

_ANALYTIC_GRADIENTS = (
    ParamShiftEstimatorGradient,
    ParamShiftSamplerGradient,
    LinCombEstimatorGradient,
    LinCombSamplerGradient,
)
_WITHOUT_NOISE = frozenset({"barrier", "measure", "reset", "delay"})


class ExactEstimator(Estimator):
    """Like `QMLEstimator`, it ignores the precision that a network asks for."""

    def run(self, pubs: Any, *, precision: float | None = None) -> Any:
        return super().run(pubs, precision=0.0)


def own_primitive(primitive: Any) -> Any:
    kind = type(primitive)
    # Only the SamplerQNN and the kernel can read exact probabilities, and they do so themselves.
    if isinstance(primitive, Estimator | Sampler) or is_exact_sampler(primitive):
        return primitive
    if kind is QMLEstimator and not primitive.default_precision:
        return ExactEstimator()
    if kind in (StatevectorEstimator, QMLEstimator):
        seed = copy.deepcopy(primitive.seed)
        return Estimator(default_precision=primitive.default_precision, seed=seed)
    if kind in (StatevectorSampler, QMLSampler):
        return Sampler(default_shots=primitive.default_shots, seed=copy.deepcopy(primitive.seed))
    if is_aer(primitive) and isinstance(primitive, BaseEstimatorV2):
        return Estimator(
            default_precision=primitive.options.default_precision,
            seed=primitive.options.run_options.get("seed_simulator"),
            noise=aer_noise_model(primitive),
        )
    if is_aer(primitive):
        noise = aer_noise_model(primitive)
        return Sampler(default_shots=primitive.default_shots, seed=primitive.seed, noise=noise)
    raise UnsupportedError(
        f"The model runs on a {kind.__name__}, which may be hardware or add noise of its own. To "
        "simulate a device, build the model on wideqnn.qiskit.Estimator(noise=backend) or "
        "wideqnn.qiskit.Sampler(noise=backend)."
    )


def check_aer_noise(holder: Any) -> None:
    """Aer gives no noise to a gate that a device lacks, where these primitives would translate it."""
    state = vars(holder)
    models = [aer_noise_model(value) for value in state.values() if is_aer(value)]
    if any(models) and isinstance(holder, ComputeUncompute) and state["_pass_manager"] is None:
        raise UnsupportedError(
            "Aer would run some of the kernel's gates without noise. Give the fidelity a "
            "pass_manager for the noise model, or build it on wideqnn.qiskit.Sampler(noise=model)."
        )
    for model in filter(None, models if hasattr(holder, "circuit") else ()):
        if foreign := set(holder.circuit.count_ops()) - set(model.basis_gates) - _WITHOUT_NOISE:
            raise UnsupportedError(
                f"Aer would run the gate {min(foreign)} without noise, as its noise model lacks "
                "it. Transpile the circuit for that model, or build the network on "
                "wideqnn.qiskit.Estimator(noise=model) or wideqnn.qiskit.Sampler(noise=model)."
            )


def is_exact_sampler(primitive: Any) -> bool:
    return type(primitive) is QMLSampler and primitive.options.default_shots is None


def is_ideal(primitive: Any) -> bool:
    """Whether its results come from exact values on the CPU, by a precision or by shots alone."""
    if type(primitive) in (Estimator, ExactEstimator):
        settings = expectations_of(primitive)
        return (settings.noise, settings.device, settings.tolerance) == (None, "cpu", None)
    return is_exact_sampler(primitive) or (type(primitive) is Sampler and primitive.noise is None)


def is_analytic(gradient: Any) -> bool:
    """Whether this is one of Qiskit's gradients whose formula is exact, at its default settings."""
    is_real = getattr(gradient, "derivative_type", DerivativeType.REAL) is DerivativeType.REAL
    is_known = type(gradient) in _ANALYTIC_GRADIENTS
    return is_known and is_real and not vars(gradient)["_default_options"]


def primitive_of(gradient: Any) -> Any:
    state = vars(gradient)
    return state.get("_estimator") or state["_sampler"]


def own_gradient(gradient: Any) -> Any:
    """One backward pass, in place of a gradient that would find the same numbers by many circuits."""
    estimator = primitive_of(gradient) if is_analytic(gradient) else None
    if not isinstance(estimator, Estimator) or estimator.default_precision:
        return gradient
    return EstimatorGradient(estimator, pass_manager=vars(gradient)["_pass_manager"])


def frequencies(sampler: Any, probabilities: Floats) -> Floats:
    """What the sampler would measure of each distribution along the last axis."""
    if is_exact_sampler(sampler):
        return probabilities
    shots = sampler.default_shots
    rng = np.random.default_rng(sampler.seed)
    probabilities = probabilities.clip(0, 1)
    # The last entry stands for the results that a network drops.
    rest = (1 - probabilities.sum(axis=-1, keepdims=True)).clip(0, 1)
    complete = np.concatenate([probabilities, rest], axis=-1)
    complete /= complete.sum(axis=-1, keepdims=True)
    if not isinstance(sampler.seed, int | np.integer):
        return rng.multinomial(shots, complete)[..., :-1] / shots
    # As in StatevectorSampler, an integer seed gives every circuit the same random numbers. So the
    # results change little with the weights, which optimisers rely on.
    below = np.searchsorted(np.sort(rng.random(shots)), complete.cumsum(axis=-1)[..., :-1])
    return np.diff(below, prepend=0) / shots
