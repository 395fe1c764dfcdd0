"""The example's seven models, against the same ones written with PennyLane's templates."""

import numpy as np
import pytest

import wideqnn as wq
from benchmarks import published_models

pytest.importorskip("jax")
pytest.importorskip("pennylane")


@pytest.mark.parametrize("features", [2, 5])
@pytest.mark.parametrize("name", published_models.MODELS)
def test_a_trained_model_has_pennylanes_scores_and_loss_or_its_kernel(name, features):
    X = np.random.default_rng(0).normal(1, 2, (6, features))
    y = np.resize([1.0, -1.0], len(X))
    assert published_models.difference(name, X, y, wq.Adam(0.1, steps=3)) < 1e-10


def test_the_iqp_embedding_repeats_as_pennylanes_does():
    X = np.random.default_rng(0).normal(1, 2, (4, 3))
    y = np.resize([1.0, -1.0], len(X))
    adam = wq.Adam(0.1, steps=3)
    assert published_models.difference("iqp_variational", X, y, adam, repeats=3) < 1e-10
