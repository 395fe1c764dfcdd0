"""Training with a frozen kernel, one eigenvector at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats, moved_like, on_host
from wideqnn._backends.linear_algebra import decompose
from wideqnn._checks import positive_number
from wideqnn._errors import InputError

# Once time times the eigenvalues' rounding error passes this, the null space is left out.
_RESOLVED = 1e-3


class Schedule(NamedTuple):
    """Gradient flow for each of `lengths`, or that many steps at a learning rate."""

    lengths: Floats
    learning_rate: float | None = None

    @property
    def times(self) -> Floats:
        """η·t for a flow, and η·steps for descent."""
        return self.lengths * (self.learning_rate or 1)

    def single(self) -> "Schedule":
        if self.lengths.ndim:
            raise InputError("A prediction takes one time or number of steps. Ask once for each.")
        return self


class Spectrum:
    """A kernel's eigendecomposition. Kernels are often singular, so nothing is inverted.

    It is computed where `place` puts it. The vectors end up beside the kernel, and the values on
    the host.
    """

    def __init__(self, kernel: Floats, place: Callable[[Floats], Floats] | None = None) -> None:
        values, vectors = decompose(np.linalg.eigh, place(kernel) if place else kernel)
        self.vectors = moved_like(kernel, vectors)
        self.values = np.maximum(on_host(values), 0)
        self.largest = float(self.values.max(initial=0))
        self.noise = len(values) * np.finfo(float).eps * self.largest

    def progress(self, schedule: Schedule) -> tuple[Floats, Floats]:
        """For each length and eigenvalue λ: the share of the residual learned, 1 - exp(-tλ) or
        1 - (1 - ηλ)^steps, and that over λ, which is the paper's φ_t."""
        lengths = schedule.lengths[..., None]
        rate = schedule.learning_rate
        values = self.values
        time = lengths * (rate or 1)
        with np.errstate(all="ignore"):
            if rate is None:
                learned = -np.expm1(-lengths * values)
            else:
                gentle = -np.expm1(lengths * np.log1p(-rate * values))
                learned = np.where(rate * values < 0.5, gentle, 1 - (1 - rate * values) ** lengths)
            gain = np.where(values > 0, learned / values, time)
            null = (values <= self.noise) & ~(time * self.noise < _RESOLVED)
        return np.where(null, 0.0, learned), np.where(null, 0.0, gain)


def read_lengths(value: Any, name: str, whole: bool = False) -> Floats:
    """Times or numbers of steps: not negative, and possibly infinite."""
    try:
        lengths = np.asarray(value, float)
    except (TypeError, ValueError, OverflowError):
        lengths = np.asarray(math.nan)
    if not (lengths >= 0).all() or (whole and (lengths != np.floor(lengths)).any()):
        kind = "whole number" if whole else "number"
        raise InputError(f"{name} must be a {kind} from 0 to math.inf, not {value!r:.80}.")
    return lengths


def read_report_times(time: Any) -> Floats:
    """One time, which may be infinite, or a list of finite and increasing ones."""
    times = read_lengths(time, "time")
    is_list = times.ndim == 1 and len(times) and np.isfinite(times).all()
    if times.ndim and not (is_list and (np.diff(times) > 0).all()):
        raise InputError(f"A list of times must be finite and increasing, not {time!r:.80}.")
    return times


def describe_rate(learning_rate: float, rows: int) -> str:
    """A learning rate for the summed loss, beside its equivalent for the mean squared error."""
    return f"{learning_rate:.3g} ({learning_rate * rows / 2:.3g} for the mean squared error)"


def read_schedule(
    time: Any, steps: Any, learning_rate: Any, spectrum: Spectrum, rows: int
) -> Schedule:
    if steps is None and learning_rate is None:
        return Schedule(read_lengths(time, "time"))
    if time is not None:
        raise InputError(
            "Give either time, which is learning rate × steps, or steps and learning_rate, not "
            "both."
        )
    limit = 2 / max(spectrum.largest, 1e-300)
    if learning_rate is None:
        raise InputError(f"steps needs a learning_rate, below {describe_rate(limit, rows)}.")
    if (rate := positive_number(learning_rate, "learning_rate")) >= limit:
        raise InputError(
            f"The learning rate {describe_rate(rate, rows)} is unstable: gradient descent "
            f"diverges from {describe_rate(limit, rows)} on. Try half of that."
        )
    return Schedule(read_lengths(steps, "steps", whole=True), rate)
