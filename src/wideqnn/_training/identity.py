"""What tells one run from another, so that a checkpoint is resumed only by the call that made it."""

import hashlib
import sys
from dataclasses import fields
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._training.losses import Custom
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Optimizer
from wideqnn._training.rates import LearningRates
from wideqnn._training.record import Recording

_SAME = 1e-9  # Another processor rounds otherwise.
_MOST_PROBES = 1024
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
            "loss": type(objective.loss).__name__,
            "sample_weight": _digest(rows.weights),
            "frozen": _digest([] if frozen is None else np.flatnonzero(frozen)),
            "shots": objective.shots,
            "tolerance": objective.function.tolerance,
            "seed": seed,
            "record": [_digest(recording.X), recording.weights, recording.every],
        }
        self.probes = {_PROBE + name: probe for name, probe in self._probes().items()}

    def _probes(self) -> dict[str, Floats]:
        objective = self._objective
        rows = objective.rows
        theta = self._start + _patternless(self._start.shape)
        values = objective.function.values(theta, rows.X) + rows.offset
        probes = {"model": _condensed(values)}
        if isinstance(objective.loss, Custom):
            start_values = objective.function.values(self._start, rows.X) + rows.offset
            probes["loss"] = np.array(
                [objective.loss.value(f, rows.y, None) for f in (start_values, values)]
            )
        return probes

    def differences(self, header: dict[str, Any], arrays: dict[str, Any]) -> list[str]:
        """The names of the arguments in which a stored run differs from this one."""
        if header["version"] == 1:
            return self._differences_from_version_1(header["settings"], arrays)
        stored = header["settings"]
        return [name for name, setting in self.settings.items() if stored.get(name) != setting] or [
            name.removeprefix(_PROBE)
            for name, probe in self.probes.items()
            if not _agree(arrays[name], probe)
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


def _options_of(optimizer: Any) -> dict[str, str | None]:
    """A cap on work does not change the steps that are taken, so it may be raised to go on."""
    names = [field.name for field in fields(optimizer) if field.name != "max_steps"]
    return {name: _digest(getattr(optimizer, name)) for name in names}


def _digest(value: Any) -> str | None:
    """Equal numbers have one digest, whatever their type. A user's loss may take any labels."""
    if value is None:
        return None
    array = np.asarray(value.rates if isinstance(value, LearningRates) else value)
    is_real = array.dtype.kind in "biuf"
    content = (array.astype("<f8") + 0.0).tobytes() if is_real else repr(array.tolist()).encode()
    return hashlib.sha256(str(array.shape).encode() + content).hexdigest()


def _patternless(shape: tuple[int, ...]) -> Floats:
    """Numbers from 0 to 0.1. They come from a formula, as NumPy may change its random streams."""
    return 0.1 * np.square(np.sin(np.arange(1.0, np.prod(shape) + 1) * 12345.678)).reshape(shape)


def _condensed(values: Floats) -> Floats:
    """At most _MOST_PROBES weighted sums, in which every value counts."""
    weighted = (values * (1 + _patternless(values.shape))).ravel()
    return np.bincount(np.arange(len(weighted)) % _MOST_PROBES, weighted).astype(float)


def _agree(stored: Floats, found: Floats) -> bool:
    allowed = _SAME * np.abs(found[np.isfinite(found)]).max(initial=0)
    return stored.shape == found.shape and np.allclose(stored, found, 0, allowed, equal_nan=True)
