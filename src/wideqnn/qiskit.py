"""Qiskit's primitives and gradients, on this library's engines."""

from wideqnn._extras import require

require("qiskit")

from wideqnn._interop.primitives.estimator import Estimator  # noqa: E402

__all__ = ["Estimator"]
