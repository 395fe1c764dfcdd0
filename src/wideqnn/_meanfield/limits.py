"""What a mixture tends to: its mean-field limit, and the floor that its encoding sets."""

from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import whole_number
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._meanfield.factored import MOST_QUBITS, Factorisation
from wideqnn._meanfield.mixture import Mixture
from wideqnn._models.model import function_of
from wideqnn._models.network import Network

_RESOLUTION = 1e-12  # of singular values, beside the largest


class MeanFieldLimit(NamedTuple):
    values: Floats  # on the test rows
    stderr: Floats  # of each value


def mean_field_limit(
    network: Network,
    X: Any,
    y: Any,
    X_test: Any,
    mean_field_time: float,
    *,
    experts: int = 4096,
    runs: int = 8,
    seed: Any = 0,
    **options: Any,
) -> MeanFieldLimit:
    """The limit of infinitely many experts (Cohen, 2.25) after a time, as the mean of wide runs.

    The standard error, of order 1/√(experts·runs), comes from their spread. The bias that is left is
    of order 1/experts. Further options go to `Mixture.flow`.
    """
    mixture = Mixture(network, experts)
    theta = mixture.init(seed, size=whole_number(runs, "runs", minimum=2))
    run = mixture.flow(X, y, theta, mean_field_time, **{"tolerance": 1e-6} | options)
    values = mixture(run.completed().theta, X_test)
    return MeanFieldLimit(values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(runs))


def encoding_floor(network: Network, X: Any, y: Any) -> float:
    """The least loss ½‖f − y‖² that any mixture with this network's encoding can have on (X, y).

    Every such mixture is ⟨ψ(x)|A|ψ(x)⟩ for some Hermitian A, so this is a least-squares problem. A
    loss near the floor calls for another encoding; one far above it, for more experts or time.
    """
    if not isinstance(network, Network):
        raise InputError(f"encoding_floor needs the expert, a Network, not {network!r:.80}.")
    function = function_of(network)
    X = function.shapes.read_inputs(X)
    targets = function.shapes.read_targets(y, len(X))[0]
    if (halves := Factorisation.of(function)) is None:
        raise UnsupportedError(
            f"The floor needs a circuit of at most {MOST_QUBITS} qubits, without noise, whose "
            "inputs all enter before its weights."
        )
    network.budget.check_memory(
        32.0 * len(X) * 4**network.num_qubits, "The least-squares floor", "Use fewer rows or qubits"
    )
    psi = halves.encoded(X)
    outer = psi[:, :, None] * psi[:, None].conj()
    features = (outer.real + outer.imag).reshape(
        len(X), -1
    )  # the two parts are symmetric and antisymmetric
    residual = targets - features @ np.linalg.lstsq(features, targets, rcond=_RESOLUTION)[0]
    return 0.5 * float(np.square(residual).sum())
