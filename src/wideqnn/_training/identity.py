"""What tells one run from another, so that a checkpoint is resumed only by the call that made it."""

import hashlib
import sys
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._errors import UnsettledError
from wideqnn._training.losses import Custom
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Optimizer
from wideqnn._training.rates import LearningRates
from wideqnn._training.record import Recording

_SAME = 1e-9  # a relative difference that another processor's rounding may cause
_MOST_PROBES = 1024
_REACH = 0.1  # the most that a probe moves a weight from the start
_REACH_WITH_TOLERANCE = 1e-4  # Farther from the start, a truncated value may be refused.
_PROBE = "probe "


class Identity:
    """Settings and data are known by their digests, and the model and other code by probes.

    A probe is what the code computes at weights that have no special structure. Unlike the start,
    which may be a symmetric point, they show any difference between two smooth functions.
    """

    def __init__(
        self,
        objective: Objective,
        optimizer: Optimizer,
        start: Floats,
        seed: int,
        recording: Recording,
    ) -> None:
        self._objective = objective
        self._optimizer = optimizer
        self._start = start
        self._seed = seed
        self._recording = recording
        rows = objective.rows
        frozen = objective.frozen
        self.settings = {
            "optimizer": [type(optimizer).__name__, _options_of(optimizer)],
            "theta": _digest(start),
            "X": [_digest(rows.X), objective.draws_rows],
            "y": _digest(rows.y),
            "loss": objective.loss.identity,
            "sample_weight": _digest(rows.weights),
            "frozen": _digest([] if frozen is None else np.flatnonzero(frozen)),
            "shots": objective.shots,
            "tolerance": objective.function.tolerance,
            "seed": seed,
            "record": [_digest(recording.X), recording.weights, recording.every],
        }
        self.probes = self._probes(_REACH_WITH_TOLERANCE if self.settings["tolerance"] else _REACH)

    @np.errstate(all="ignore")  # A probe may lie outside the domain of a user's loss.
    def _probes(self, reach: float) -> dict[str, Floats]:
        objective = self._objective
        values = objective.values(self._start + reach * _patternless(self._start.shape))
        probes = {_PROBE + "model": _condensed(values)}
        if isinstance(objective.loss, Custom):
            at_start = objective.exact_loss(self._start)
            probes[_PROBE + "loss"] = np.array([at_start, objective.loss_of(values)])
        return probes

    def differences(self, header: dict[str, Any], arrays: dict[str, Any]) -> list[str]:
        """The names of the arguments in which a stored run differs from this one."""
        stored = header["settings"]
        if header["version"] == 1:
            return self._differences_from_version_1(stored, arrays)
        if changed := [name for name, value in self.settings.items() if stored.get(name) != value]:
            return changed
        probes = self.probes
        relative = max(_SAME, 100 * self._objective.epsilon)
        absolute = 0.0
        if header["version"] == 2 and (tolerance := self._objective.function.tolerance):
            # That version probed every model at the full reach, and truncated in another way.
            try:
                probes = self._probes(_REACH)
            except UnsettledError:
                return []
            relative = absolute = 4 * tolerance
        return [
            name.removeprefix(_PROBE)
            for name, probe in probes.items()
            if not _agree(arrays[name], probe, relative, absolute)
        ]

    def _differences_from_version_1(
        self, stored: dict[str, str], arrays: dict[str, Any]
    ) -> list[str]:
        """That version kept digests of some arguments' text, and the first loss and gradient."""
        objective = self._objective
        X, weights, every = self._recording
        arguments = {
            "optimizer": self._optimizer,
            "shots": objective.shots,
            "seed": self._seed,
            "record": (None if X is None else X.tolist(), weights, every),
        }
        with np.printoptions(threshold=sys.maxsize, precision=17):
            texts = {name: repr(value).encode() for name, value in arguments.items()}
        texts |= {"theta": self._start.tobytes(), "X": objective.rows.X.tobytes()}
        if changed := [
            name for name, text in texts.items() if stored[name] != hashlib.sha256(text).hexdigest()
        ]:
            return changed
        loss, gradient = objective.gradient(self._start, objective.rows, exact=True)
        is_same = _agree(arrays["first loss"], loss) and _agree(
            arrays["first gradient"], gradient[0]
        )
        return [] if is_same else ["model, y, loss or frozen"]


def _options_of(optimizer: Optimizer) -> dict[str, str | None]:
    """A cap on work does not change the steps that are taken, so it may be raised to go on."""
    options = optimizer.get_params()
    return {name: _digest(value) for name, value in options.items() if name != "max_steps"}


def _digest(value: Any) -> str | None:
    """Equal numbers have one digest, whatever their type. A user's loss may take any labels."""
    if value is None:
        return None
    array = np.asarray(value.rates if isinstance(value, LearningRates) else value)
    is_real = array.dtype.kind in "biuf"
    content = (array.astype("<f8") + 0.0).tobytes() if is_real else repr(array.tolist()).encode()
    return hashlib.sha256(str(array.shape).encode() + content).hexdigest()


def _patternless(shape: tuple[int, ...]) -> Floats:
    """Numbers from 0 to 1. They come from a formula, as NumPy may change its random streams."""
    return np.square(np.sin(np.arange(1.0, np.prod(shape) + 1) * 12345.678)).reshape(shape)


def _condensed(values: Floats) -> Floats:
    """At most _MOST_PROBES weighted sums, in which every value counts."""
    weighted = (values * (1 + 0.1 * _patternless(values.shape))).ravel()
    return np.bincount(np.arange(len(weighted)) % _MOST_PROBES, weighted).astype(float)


def _agree(stored: Floats, found: Floats, relative: float = _SAME, absolute: float = 0.0) -> bool:
    allowed = absolute + relative * np.abs(found[np.isfinite(found)]).max(initial=0)
    return stored.shape == found.shape and np.allclose(stored, found, 0, allowed, equal_nan=True)
