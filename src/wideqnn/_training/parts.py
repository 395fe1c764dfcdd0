"""An ensemble trained in parts on a cluster."""

from dataclasses import replace
from typing import Any

import numpy as np

from wideqnn._cluster import as_finished
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._progress import task
from wideqnn._training.job import Job
from wideqnn._training.record import Run

_MEMBERS = 64  # in a part, whatever the cluster, so that results do not depend on it
_BY_MEMBER = ("theta", "initial_theta", "loss", "predictions", "weights")


def train_in_parts(job: Job, client: Any) -> Run:
    y_by_member = not callable(job.loss) and np.ndim(job.y) > len(job.shapes.of_values(0))
    if y_by_member and len(job.y) != len(job.start):
        raise InputError(f"y has shape {np.shape(job.y)}, but theta has {len(job.start)} members.")
    calls = {}
    for index, first in enumerate(range(0, len(job.start), _MEMBERS)):
        members = slice(first, first + _MEMBERS)
        y = np.asarray(job.y)[members] if y_by_member else job.y
        # Parts share their batches, but must not share their shot noise.
        seed = [job.seed, index] if job.shots else job.seed
        calls[index] = replace(job, start=job.start[members], y=y, seed=seed).run
    runs = {}
    with task("Training") as report:
        for index, run in as_finished(calls, client):
            if run.status == "unfinished":
                raise TooCostlyError(
                    "A part of the ensemble stopped short. Train it without a client to see why."
                )
            runs[index] = run.completed()
            report(len(runs) / len(calls))

    joined: dict[str, Any] = {
        name: np.concatenate([getattr(runs[index], name) for index in calls])
        for name in _BY_MEMBER
        if getattr(runs[0], name) is not None
    }
    if any(run.status == "diverged" for run in runs.values()):
        joined["status"] = "diverged"
    return replace(runs[0], **joined, model=job.model, _job=job)
