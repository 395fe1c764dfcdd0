"""An ensemble trained in parts on a cluster."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._cluster import as_finished
from wideqnn._models.model import Model
from wideqnn._progress import task
from wideqnn._training.record import Run

_MEMBERS = 64  # in a part, whatever the cluster, so that results do not depend on it
_BY_MEMBER = ("theta", "initial_theta", "loss", "predictions", "weights")


def train_in_parts(
    train: Callable[..., Run], client: Any, call: dict[str, Any], y_by_member: bool
) -> Run:
    """`train(**call)`, where theta is (S, P) and the seed is a generator."""
    theta: Floats = call["theta"]
    entropy = int(deepcopy(call["seed"]).integers(1 << 62))
    calls = {}
    for index, first in enumerate(range(0, len(theta), _MEMBERS)):
        members = slice(first, first + _MEMBERS)
        own = {
            "theta": theta[members],
            "y": np.asarray(call["y"])[members] if y_by_member else call["y"],
            # Parts share their batches, but must not share their shot noise.
            "seed": [entropy, index] if call["shots"] else deepcopy(call["seed"]),
        }
        calls[index] = partial(train, **call | own, progress=False)
    runs = {}
    with task("Training") as report:
        for index, run in as_finished(calls, client):
            runs[index] = run.completed()
            report(len(runs) / len(calls))

    def repeat(other: Model) -> Run:
        own = {"model": other, "seed": deepcopy(call["seed"]), "shots": None, "guard": False}
        return train(**call | own | {"record": None, "record_weights": False})

    joined: dict[str, Any] = {
        name: np.concatenate([getattr(runs[index], name) for index in calls])
        for name in _BY_MEMBER
        if getattr(runs[0], name) is not None
    }
    return replace(runs[0], **joined, model=call["model"], _repeat=repeat)
