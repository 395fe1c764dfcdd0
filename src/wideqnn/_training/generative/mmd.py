"""The maximum mean discrepancy, as users see it."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._checks import Seed, random_generator, real_array, whole_number
from wideqnn._errors import InputError
from wideqnn._estimate import Estimate
from wideqnn._models.correlators.choice import CorrelatorMethod, read_method
from wideqnn._models.correlators.masks import check_width, read_bits
from wideqnn._models.correlators.whole_state import WholeState
from wideqnn._models.model import Model, shapes_of
from wideqnn._models.network import Network, correlators_for
from wideqnn._training.generative.bit_strings import BitStrings
from wideqnn._training.generative.discrepancy import (
    Discrepancy,
    ExactDiscrepancy,
    Kernel,
    Result,
    SampledDiscrepancy,
)
from wideqnn._training.generative.start import candidate_starts

# By default, the kernels between two typical rows are e to the minus these.
_DECAYS = np.array([2.0, 6.0])
_BYTES_PER_ENTRY = 40  # of a step's masks


class MMD:
    """The squared maximum mean discrepancy between a circuit's outcomes and rows of bits.

    It is a loss for `train`, with X and y both None. The kernel is exp(−d / 2σ²), where d counts
    the bits in which two rows differ. The value and the gradient are unbiased for the distribution
    that the rows came from, so the value may be slightly negative.

    Parameters
    ----------
    bits : array_like of shape (rows, qubits)
        The data, 0 or 1. Column q belongs to qubit q.
    bandwidth : float or list of float, optional
        σ, or several to average over. By default there are two, at which the kernel between
        typical rows is e⁻² and e⁻⁶.
    masks : int
        The random masks for each bandwidth in each estimate. On few qubits, every mask is summed.
        With 0, a wide circuit's loss is only the part from single qubits and near pairs. That has
        no noise, and trains a shallow circuit much further.
    draws : int
        The draws for each mask whose correlator is sampled. See `Network.correlators`.
    method : {"auto", "state", "commuting", "cones"}
        As in `Network.correlators`.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> bits = (np.random.default_rng(0).random((1000, 3)) < 0.2).repeat(2, axis=1)
    >>> net, loss = wq.Network(wq.circuits.iqp(6)), wq.MMD(bits)
    >>> run = wq.train(net, None, None, loss.start(net), wq.Adam(0.02, 100), loss=loss)
    >>> bool(loss(net, run.theta) < 0.002)
    True
    """

    def __init__(
        self,
        bits: ArrayLike,
        bandwidth: float | Sequence[float] | None = None,
        masks: int = 1000,
        *,
        draws: int = 4,
        method: CorrelatorMethod = "auto",
    ) -> None:
        rows = read_bits(bits, "bits")
        if len(rows) < 2 or not rows.shape[1]:
            raise InputError(f"bits needs at least two rows and a column, not shape {rows.shape}.")
        self._data = BitStrings(rows)
        self._bandwidths = _read_bandwidths(bandwidth, self._data)
        self._masks = whole_number(masks, "masks", minimum=0)
        if self._masks == 1:
            raise InputError("masks must be 0 or at least 2, since one mask has no standard error.")
        self._draws = whole_number(draws, "draws", minimum=2)
        self._method = read_method(method)
        self._latest: tuple[Network, Discrepancy] | None = None

    @property
    def bandwidth(self) -> list[float]:
        """Each σ, as given or as chosen from the data."""
        return self._bandwidths.tolist()

    def __call__(self, net: Network, theta: ArrayLike, seed: Seed = None) -> Estimate:
        """Estimate MMD².

        Parameters
        ----------
        net : Network
            Its circuit has no inputs. Its observable and norm play no part.
        theta : array_like of shape (P,)
            The weights.
        seed : int or numpy.random.Generator, optional
            For the masks and draws. By default each call has fresh ones.

        Returns
        -------
        Estimate
            The value. Its standard error is that of the masks and draws, for these rows, and is 0
            if every mask is summed.
        """
        return self._evaluate(net, theta, seed, with_gradient=False).estimate

    def value_and_gradient(
        self, net: Network, theta: ArrayLike, seed: Seed = None
    ) -> tuple[Estimate, Floats]:
        """Estimate MMD² and its gradient, as a step of `train` does.

        Parameters
        ----------
        net : Network
            Its circuit has no inputs.
        theta : array_like of shape (P,)
            The weights.
        seed : int or numpy.random.Generator, optional
            For the masks and draws. By default each call has fresh ones.

        Returns
        -------
        value : Estimate
            MMD².
        gradient : ndarray of shape (P,)
            Its derivatives by the weights.
        """
        value, gradient = self._evaluate(net, theta, seed, with_gradient=True)
        assert gradient is not None
        return value, gradient

    def start(self, net: Network) -> Floats:
        """Choose initial weights for commuting gates, from the data's means and covariances.

        Gates on two qubits get the covariances, times whichever of nine scales gives the least
        loss. Gates on one qubit then match the means, and larger gates start at zero.

        Parameters
        ----------
        net : Network
            A network of commuting gates, such as those of `circuits.iqp`.

        Returns
        -------
        ndarray of shape (P,)
            The weights. They are the same at every call.
        """
        discrepancy = discrepancy_of(self, net)
        gates = correlators_for(net).commuting_gates
        candidates = candidate_starts(gates, self._data, net.num_weights)
        return min(candidates, key=lambda theta: discrepancy(theta, 0, False).estimate)

    def _evaluate(self, net: Network, theta: ArrayLike, seed: Seed, with_gradient: bool) -> Result:
        discrepancy = discrepancy_of(self, net)
        weights, single = shapes_of(net).read_weights(theta)
        if not single:
            raise InputError(
                f"theta has shape {weights.shape}, but MMD takes one member at a time. Only train "
                "takes an ensemble."
            )
        return discrepancy(weights[0], int(random_generator(seed).integers(1 << 62)), with_gradient)

    def _discrepancy(self, net: Model) -> Discrepancy:
        if not isinstance(net, Network):
            raise InputError(f"MMD needs a wq.Network, not a {type(net).__name__}.")
        if (latest := self._latest) is not None and latest[0] is net:
            return latest[1]
        data = self._data
        check_width(data.width, net.num_qubits, "bits")
        method = correlators_for(net).method(self._method)
        kernel = Kernel(self._bandwidths, data.width)
        discrepancy: Discrepancy
        if isinstance(method, WholeState):
            discrepancy = ExactDiscrepancy(method, data, kernel)
        elif not self._masks and not len(method.near_pairs):
            raise InputError(
                "With masks=0 the loss would see only single bits, as this circuit's qubits have "
                "too many neighbours to sum over, or none. Leave out masks=0."
            )
        else:
            entries = self._masks * np.sum(1 + data.width * kernel.chances) + self._draws * 25.0
            net.budget.check_memory(
                _BYTES_PER_ENTRY * entries, "A step", "Use fewer masks or draws"
            )
            discrepancy = SampledDiscrepancy(method, data, kernel, self._masks, self._draws)
        self._latest = (net, discrepancy)
        return discrepancy

    def _identity(self) -> list[Any]:
        digest = hashlib.sha256(self._data.words.data).hexdigest()
        options = [self.bandwidth, self._masks, self._draws, self._method]
        return ["MMD", digest, self._data.rows, *options]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def __repr__(self) -> str:
        widths = ", ".join(f"{each:.3g}" for each in self.bandwidth)
        return f"<MMD: {self._data.rows:,} rows of {self._data.width:,} bits, bandwidth {widths}>"


def discrepancy_of(loss: MMD, net: Model) -> Discrepancy:
    """What computes the loss for this network. The latest one is kept."""
    return loss._discrepancy(net)  # noqa: SLF001


def identity_of(loss: MMD) -> list[Any]:
    """What tells this loss from others in a checkpoint."""
    return loss._identity()  # noqa: SLF001


def _read_bandwidths(bandwidth: Any, data: BitStrings) -> Floats:
    if bandwidth is None:
        distance = max(np.sum(2 * data.means * (1 - data.means)), 1.0)
        return np.sqrt(distance / (2 * _DECAYS))
    widths = np.atleast_1d(real_array(bandwidth, "bandwidth")).copy()
    if widths.ndim != 1 or not len(widths) or (widths <= 0).any():
        raise InputError(
            f"bandwidth must be a positive number or a list of them, not {bandwidth!r:.80}."
        )
    return widths
