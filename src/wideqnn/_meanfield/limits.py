"""What a mixture tends to: its mean-field limit, and the floor that its encoding sets."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats, on_host
from wideqnn._backends.linear_algebra import decompose
from wideqnn._checks import Seed, whole_number
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._meanfield.factored import MOST_QUBITS, Factorisation
from wideqnn._meanfield.mixture import Mixture
from wideqnn._models.model import function_of
from wideqnn._models.network import Network
from wideqnn._training.record import job_of
from wideqnn._training.train import FreshRows

_RESOLUTION = 1e-12  # of singular values, beside the largest


class MeanFieldLimit(NamedTuple):
    """What `mean_field_limit` returns.

    Parameters
    ----------
    values : ndarray of shape (n2,)
        The limit on the test rows.
    stderr : ndarray of shape (n2,)
        The standard error of each value.
    """

    values: Floats
    stderr: Floats


def mean_field_limit(
    network: Network,
    X: ArrayLike | FreshRows | None,
    y: ArrayLike | None,
    X_test: ArrayLike | None,
    mean_field_time: float,
    *,
    experts: int = 4096,
    runs: int = 8,
    seed: Seed = 0,
    **options: Any,
) -> MeanFieldLimit:
    """Estimate the limit of infinitely many experts (Cohen, 2.25), as the mean of wide runs.

    The standard error, of order 1/√(experts·runs), comes from their spread. The bias that is left is
    of order 1/experts.

    Parameters
    ----------
    network : Network
        The expert.
    X : array_like of shape (n, d)
        The training rows.
    y : array_like of shape (n,)
        Their targets.
    X_test : array_like of shape (n2, d)
        The rows to predict.
    mean_field_time : float
        Where the flow ends.
    experts : int
        The experts in each run.
    runs : int
        The number of independent runs.
    seed : int or numpy.random.Generator
        For the initial weights.
    **options
        Further options of `Mixture.flow`.

    Returns
    -------
    MeanFieldLimit
        The values on the test rows, and their standard errors.
    """
    mixture = Mixture(network, experts)
    theta = mixture.init(seed, size=whole_number(runs, "runs", minimum=2))
    run = mixture.flow(X, y, theta, mean_field_time, **{"tolerance": 1e-6} | options)
    test_rows = job_of(run).objective().shapes.read_inputs(X_test, "X_test")
    values = mixture(run.completed().theta, test_rows)
    return MeanFieldLimit(values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(runs))


def encoding_floor(network: Network, X: ArrayLike | None, y: ArrayLike) -> float:
    """Find the least loss that any mixture with this network's encoding can have.

    Every such mixture is ⟨ψ(x)|A|ψ(x)⟩ for some Hermitian A, so this is a least-squares problem. A
    loss near the floor calls for another encoding, and one far above it for more experts or time.

    Parameters
    ----------
    network : Network
        The expert. It has at most 12 qubits, no noise, and no input after a weight.
    X : array_like of shape (n, d)
        The training rows.
    y : array_like of shape (n,)
        Their targets.

    Returns
    -------
    float
        The least ½‖f − y‖².
    """
    if not isinstance(network, Network):
        raise InputError(f"encoding_floor needs the expert, a Network, not {network!r:.80}.")
    function = function_of(network)
    X = function.shapes.read_inputs(X)
    targets = function.shapes.read_targets(y, len(X))[0]
    if (halves := Factorisation.of(function)) is None:
        raise UnsupportedError(
            f"encoding_floor needs a circuit of at most {MOST_QUBITS} qubits, without noise, "
            "whose inputs all enter before its weights."
        )
    network.budget.check_memory(
        32.0 * len(X) * 4**network.num_qubits, "The least-squares floor", "Use fewer rows or qubits"
    )
    psi = on_host(halves.encoded(function.device.place(X)))
    outer = psi[:, :, None] * psi[:, None].conj()
    # The real part is symmetric and the imaginary part antisymmetric, so their sum holds both.
    features = (outer.real + outer.imag).reshape(len(X), -1)
    residual = (
        targets - features @ decompose(np.linalg.lstsq, features, targets, rcond=_RESOLUTION)[0]
    )
    return 0.5 * float(np.square(residual).sum())
