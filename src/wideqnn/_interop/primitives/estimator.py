"""Qiskit's V2 estimator."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qiskit.primitives import BaseEstimatorV2, BasePrimitiveJob, DataBin, PrimitiveResult, PubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from wideqnn._arrays import Floats, Ints, group_by
from wideqnn._circuit.device_noise import DeviceNoise
from wideqnn._interop.primitives.expectations import Expectations, Query, function_maker
from wideqnn._interop.primitives.jobs import FinishedJob
from wideqnn._interop.primitives.pubs import Request, read_pubs
from wideqnn._models.network import DeviceName

if TYPE_CHECKING:
    from qiskit.providers import BackendV2
    from qiskit_aer.noise import NoiseModel


class Estimator(BaseEstimatorV2):
    """Qiskit's V2 estimator on this library's engines, in place of `StatevectorEstimator` or Aer's.

    Values are exact at any width, if each term's light cone is within reach. Resets and
    measurements in mid-circuit are averaged over, and final measurements are ignored.

    Parameters
    ----------
    default_precision : float, default 0
        The standard deviation of the Gaussian noise that is added to each value, unless the pub or
        the call gives its own.
    seed : int or numpy.random.Generator, optional
        For that noise. As in `StatevectorEstimator`, an integer restarts it at every pub.
    noise : qiskit.providers.BackendV2 or qiskit_aer.noise.NoiseModel, optional
        A device's noise, as it is now. As in Aer's estimator, readout errors play no part.
    device : {"cpu", "cuda"}
        Where to compute.
    tolerance : float, optional
        The error allowed in one Pauli term, as in `Network`, for circuits too deep to be exact.
        The results' `stds` then hold the estimated errors.

    Examples
    --------
    >>> import numpy as np
    >>> from qiskit.circuit.library import real_amplitudes
    >>> from wideqnn.qiskit import Estimator
    >>> circuit = real_amplitudes(100, reps=1, entanglement="pairwise")
    >>> pub = (circuit, "Z" + "I" * 99, np.zeros((3, 200)))
    >>> Estimator().run([pub]).result()[0].data.evs
    array([1., 1., 1.])
    """

    def __init__(
        self,
        *,
        default_precision: float = 0.0,
        seed: np.random.Generator | int | None = None,
        noise: "BackendV2 | NoiseModel | None" = None,
        device: DeviceName = "cpu",
        tolerance: float | None = None,
    ) -> None:
        function_maker(device, tolerance)  # It refuses bad settings now.
        self._default_precision = default_precision
        self._seed = seed
        self._noise = noise
        device_noise = None if noise is None else DeviceNoise(noise)
        self._expectations = Expectations(device_noise, device, tolerance)

    @property
    def default_precision(self) -> float:
        """The precision of a pub for which none is given."""
        return self._default_precision

    @property
    def seed(self) -> np.random.Generator | int | None:
        """The seed of the noise that a precision adds."""
        return self._seed

    @property
    def noise(self) -> "BackendV2 | NoiseModel | None":
        """The backend or noise model that was given."""
        return self._noise

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> BasePrimitiveJob:
        """Compute the expectation values of each pub.

        Parameters
        ----------
        pubs : iterable
            Each is (circuit, observables), with parameter values and a precision if need be.
            Observables and values broadcast against each other.
        precision : float, optional
            For pubs without one of their own. By default it is `default_precision`.

        Returns
        -------
        qiskit.primitives.BasePrimitiveJob
            A job that has finished. Its result has `data.evs` and `data.stds` for each pub.
        """
        precision = self._default_precision if precision is None else precision
        requests = read_pubs(pubs, partial(EstimatorPub.coerce, precision=precision), values_at=2)
        return FinishedJob(partial(self._results, requests))

    def _results(self, requests: Sequence[Request]) -> PrimitiveResult:
        pubs = {id(pub): pub for pub, _ in requests}
        pairings = {number: _pairings(pub) for number, pub in pubs.items()}
        queries = [
            Query(pub.circuit, observable, rows[chosen])
            for pub, rows in requests
            for observable, chosen, _ in pairings[id(pub)]
        ]
        answers = iter(self._expectations.values(queries))
        results = []
        for pub, _ in requests:
            found = np.empty((2, pub.size))
            for _, _, entries in pairings[id(pub)]:
                found[:, entries] = next(answers).T
            results.append(self._result(pub, *found))
        return PrimitiveResult(results, metadata={"version": 2})

    def _result(self, pub: EstimatorPub, values: Floats, errors: Floats) -> PubResult:
        if pub.precision:
            values = np.random.default_rng(self._seed).normal(values, pub.precision)
        shape = pub.shape
        data = DataBin(evs=values.reshape(shape), stds=errors.reshape(shape), shape=shape)
        metadata = {"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata}
        return PubResult(data, metadata)


def expectations_of(estimator: Estimator) -> Expectations:
    return estimator._expectations  # noqa: SLF001


def _pairings(pub: EstimatorPub) -> list[tuple[Any, Ints, Ints]]:
    """Each observable, the rows of values that it meets, and their flat places in the result."""
    observables = pub.observables.sparse_observables_array()
    values = pub.parameter_values
    observable_at, row_at = np.broadcast_arrays(
        np.arange(observables.size).reshape(observables.shape),
        np.arange(values.size).reshape(values.shape),
    )
    if not pub.size:
        return []
    order, _ = group_by(observable_at.ravel())
    entries = order.reshape(observables.size, -1)
    return list(zip(observables.ravel(), row_at.ravel()[entries], entries, strict=True))
