"""A run's state in a file, so that a killed run resumes."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, on_host
from wideqnn._checks import positive_number
from wideqnn._errors import InputError
from wideqnn._files import atomic_write
from wideqnn._training.objective import Objective
from wideqnn._training.record import Recorder

_VERSION = 1
_MEMORY = "optimizer "
_SAME = 1e-9  # another processor rounds otherwise


class Checkpoint:
    """If the file exists, the objective, recorder and memory are set from it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        seconds: float,
        settings: dict[str, Any],
        start: Floats,
        objective: Objective,
        recorder: Recorder,
        memory: dict[str, Any],
    ) -> None:
        self._path, self._seconds = Path(path), positive_number(seconds, "checkpoint_seconds")
        self._objective, self._recorder, self._memory = objective, recorder, memory
        with np.printoptions(threshold=sys.maxsize, precision=17):
            texts = {name: repr(value).encode() for name, value in settings.items()}
        self._settings = {
            name: hashlib.sha256(text).hexdigest()
            for name, text in (
                texts | {"theta": start.tobytes(), "X": objective.rows.X.tobytes()}
            ).items()
        }
        # The model, targets and loss may be any code, so they are known by what they compute.
        loss, gradient = objective.gradient(start, objective.rows, exact=True)
        self._probes = {"first loss": loss, "first gradient": gradient[0]}
        self._marked: tuple[int, Any, Any, dict[str, Any]] | None = None
        self._due = 0.0  # at once, so that a bad path shows before any work is at stake
        if self._path.exists():
            self._resume()

    def mark(self) -> None:
        """Note the state between two steps, and write it if that is due."""
        rng, waiting = self._objective.rng.bit_generator.state, self._objective.waiting
        self._marked = len(self._recorder.steps), rng, waiting, dict(self._memory)
        if time.monotonic() >= self._due:
            self.write()

    def write(self) -> None:
        """The last marked state, since an interrupt may have left the next one half made."""
        if self._marked is None or self._marked[0] != len(self._recorder.steps):
            return
        _, rng, waiting, memory = self._marked
        header = {"version": _VERSION, "settings": self._settings, "rng": rng}
        arrays: dict[str, Any] = {"header": json.dumps(header), "waiting": waiting}
        arrays |= self._probes | self._recorder.as_arrays()
        with atomic_write(self._path) as file:
            np.savez(
                file, **arrays, **{_MEMORY + name: on_host(own) for name, own in memory.items()}
            )
        self._due = time.monotonic() + self._seconds

    def _resume(self) -> None:
        try:
            with self._path.open("rb") as file:
                arrays = dict(np.load(file, allow_pickle=False))
            header = json.loads(str(arrays["header"]))
            is_newer = header["version"] > _VERSION
        except Exception as error:  # whatever a damaged file makes a parser raise
            raise InputError(
                f"{self._path} is damaged, or is not a checkpoint: {str(error)[:200]}. Choose "
                "another file."
            ) from None
        if is_newer:
            raise InputError(f"{self._path} is from a newer wideqnn. Upgrade wideqnn.")
        changed = [name for name, own in self._settings.items() if header["settings"][name] != own]
        if not changed and not all(_agree(arrays[name], own) for name, own in self._probes.items()):
            changed = ["model, y, loss or frozen"]
        if changed:
            raise InputError(
                f"{self._path} belongs to a run with another {' and '.join(changed)}. Choose "
                "another file."
            )
        self._objective.rng.bit_generator.state, self._objective.waiting = (
            header["rng"],
            arrays["waiting"],
        )
        self._recorder.restore(arrays)
        self._memory.update(
            {
                name.removeprefix(_MEMORY): own
                for name, own in arrays.items()
                if name.startswith(_MEMORY)
            }
        )


def _agree(first: Floats, second: Floats) -> bool:
    return bool(np.abs(first - second).max(initial=0) <= _SAME * np.abs(second).max(initial=0))
