"""A run's state in a file, so that a killed run resumes."""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Ints, on_host
from wideqnn._checks import positive_number
from wideqnn._errors import InputError
from wideqnn._files import atomic_write
from wideqnn._training.identity import Identity
from wideqnn._training.objective import Objective
from wideqnn._training.record import Recorder

_VERSION = 3
_MEMORY = "optimizer "


class _Snapshot(NamedTuple):
    """What is needed to go on after a step, besides the record."""

    step: int
    rng_state: Any
    waiting: Ints
    memory: dict[str, Any]


class Checkpoint:
    """If the file exists, the objective, recorder and memory are set from it."""

    def __init__(
        self,
        path: Path,
        seconds: float,
        identity: Identity,
        objective: Objective,
        recorder: Recorder,
        memory: dict[str, Any],
    ) -> None:
        self._path = path
        self._seconds = positive_number(seconds, "checkpoint_seconds")
        self._identity = identity
        self._objective = objective
        self._recorder = recorder
        self._memory = memory
        self._snapshot: _Snapshot | None = None
        self._due = 0.0  # The first write is at once, so that a bad path shows before any work.
        if path.exists():
            self._resume()

    def take_snapshot(self) -> None:
        """Note the state between two steps, and write it if that is due."""
        draws = self._objective.save_draws()
        self._snapshot = _Snapshot(self._recorder.last.step, *draws, dict(self._memory))
        if time.monotonic() >= self._due:
            self.write()

    def write(self) -> None:
        """Write the last snapshot, since an interrupt may have left the next step half done."""
        snapshot = self._snapshot
        if snapshot is None or snapshot.step != self._recorder.last.step:
            return
        header = {
            "version": _VERSION,
            "settings": self._identity.settings,
            "rng": snapshot.rng_state,
        }
        arrays: dict[str, Any] = {"header": json.dumps(header), "waiting": snapshot.waiting}
        arrays |= self._identity.probes | self._recorder.as_arrays()
        arrays |= {_MEMORY + name: on_host(array) for name, array in snapshot.memory.items()}
        with atomic_write(self._path) as file:
            np.savez(file, **arrays)
        self._due = time.monotonic() + self._seconds

    def _resume(self) -> None:
        try:
            with self._path.open("rb") as file:
                arrays = dict(np.load(file, allow_pickle=False))
            header = json.loads(str(arrays["header"]))
            is_newer = header["version"] > _VERSION
        except Exception as error:  # A damaged file can make a parser raise anything.
            raise self._damaged(error) from None
        if is_newer:
            raise InputError(f"{self._path} is from a newer wideqnn. Upgrade wideqnn.")
        try:
            changed = self._identity.differences(header, arrays)
            if not changed:
                self._objective.restore_draws(header["rng"], arrays["waiting"])
                self._recorder.restore(arrays)
        except (LookupError, TypeError) as error:
            raise self._damaged(error) from None
        if changed:
            raise InputError(
                f"{self._path} belongs to a run with another {' and '.join(changed)}. Choose "
                "another file."
            )
        for name, array in arrays.items():
            if name.startswith(_MEMORY):
                self._memory[name.removeprefix(_MEMORY)] = array

    def _damaged(self, error: Exception) -> InputError:
        return InputError(
            f"{self._path} is damaged, or is not a checkpoint: {str(error)[:200]}. Choose "
            "another file."
        )
