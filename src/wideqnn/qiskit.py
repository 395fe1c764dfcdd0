"""Qiskit's primitives and gradients, on this library's engines."""

# ruff: noqa: E402

from wideqnn._extras import require

require("qiskit")

from wideqnn._estimators.hardware import predict
from wideqnn._interop.primitives.estimator import Estimator
from wideqnn._interop.primitives.estimator_gradient import EstimatorGradient
from wideqnn._interop.primitives.sampler import Sampler
from wideqnn._interop.primitives.sampler_gradient import SamplerGradient

__all__ = ["Estimator", "EstimatorGradient", "Sampler", "SamplerGradient", "predict"]
