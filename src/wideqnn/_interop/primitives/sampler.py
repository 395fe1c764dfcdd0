"""Qiskit's V2 sampler."""

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qiskit.primitives import (
    BasePrimitiveJob,
    BaseSamplerV2,
    BitArray,
    DataBin,
    PrimitiveResult,
    SamplerPubResult,
)
from qiskit.primitives.containers.sampler_pub import SamplerPub

from wideqnn._arrays import Array, Floats
from wideqnn._budget import Budget
from wideqnn._circuit.circuit import freeze
from wideqnn._circuit.device_noise import DeviceNoise
from wideqnn._errors import TooCostlyError
from wideqnn._interop.primitives.jobs import FinishedJob
from wideqnn._interop.primitives.pubs import Request, read_pubs
from wideqnn._interop.primitives.templates import Template, batches_of
from wideqnn._models.sampler import BitSampler

if TYPE_CHECKING:
    from qiskit.providers import BackendV2
    from qiskit_aer.noise import NoiseModel

# A sampler has no setting for its budget, so it refuses only what would take many hours.
_BUDGET = Budget(operations=1e14)
_ONE_ROW = np.empty((1, 0))


class Sampler(BaseSamplerV2):
    """Qiskit's V2 sampler on this library's engines, in place of `StatevectorSampler` or Aer's.

    Shots follow the circuit's exact distribution, with its resets, measurements in mid-circuit and
    classical control. A circuit may have any width if few of its qubits are entangled at once, as
    in a shallow chain or lattice.

    Parameters
    ----------
    default_shots : int, default 1024
        The number of shots, unless the pub or the call gives its own.
    seed : int or numpy.random.Generator, optional
        An integer makes equal calls give equal results. The pubs and the parameter values of one
        call are always independent of each other.
    noise : qiskit.providers.BackendV2 or qiskit_aer.noise.NoiseModel, optional
        A device's noise as it is now, with its readout errors.

    Examples
    --------
    >>> from qiskit import QuantumCircuit
    >>> from wideqnn.qiskit import Sampler
    >>> circuit = QuantumCircuit(100)
    >>> _ = circuit.ry(1.0, 0), circuit.cx(range(99), range(1, 100)), circuit.measure_all()
    >>> counts = Sampler(seed=0).run([circuit]).result()[0].data.meas.get_counts()
    >>> sorted(counts) == ["0" * 100, "1" * 100]
    True
    """

    def __init__(
        self,
        *,
        default_shots: int = 1024,
        seed: np.random.Generator | int | None = None,
        noise: "BackendV2 | NoiseModel | None" = None,
    ) -> None:
        self._default_shots = default_shots
        self._seed = seed
        self._noise = noise
        self._device_noise = None if noise is None else DeviceNoise(noise)

    @property
    def default_shots(self) -> int:
        """The shots of a pub for which none are given."""
        return self._default_shots

    @property
    def seed(self) -> np.random.Generator | int | None:
        """The seed of the outcomes."""
        return self._seed

    @property
    def noise(self) -> "BackendV2 | NoiseModel | None":
        """The backend or noise model that was given."""
        return self._noise

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> BasePrimitiveJob:
        """Sample the classical registers of each pub.

        Parameters
        ----------
        pubs : iterable
            Each is a circuit, or a tuple of one with its parameter values and shots.
        shots : int, optional
            For pubs without their own. By default it is `default_shots`.

        Returns
        -------
        qiskit.primitives.BasePrimitiveJob
            A job that has finished. For each pub, its result's `data` has a `BitArray` under the
            name of each register.
        """
        shots = self._default_shots if shots is None else shots
        requests = read_pubs(pubs, partial(SamplerPub.coerce, shots=shots), values_at=1)
        if not all(pub.circuit.cregs for pub, _ in requests):
            warnings.warn(
                "A circuit has no classical registers, so its result is empty. Add measurements "
                "to it, as with measure_all().",
                stacklevel=2,
            )
        return FinishedJob(partial(self._results, requests))

    def _results(self, requests: Sequence[Request]) -> PrimitiveResult:
        try:
            return self._sampled(requests, frees_angles=True)
        except TooCostlyError:  # Fixed angles, such as zeros, may bring a circuit within reach.
            return self._sampled(requests, frees_angles=False)

    def _sampled(self, requests: Sequence[Request], frees_angles: bool) -> PrimitiveResult:
        rng = np.random.default_rng(self._seed)
        circuits = [pub.circuit for pub, _ in requests]
        values = [rows for _, rows in requests]
        # A seed's bits depend on the plan, so that must not depend on the circuits seen before.
        batches = batches_of(
            circuits, values, self._device_noise, frees_angles=frees_angles, frees_all=True
        )
        # Pubs of one template become the rows of one call.
        stacks: dict[tuple[Template, int], list[int]] = {}
        for place, (batch, request) in enumerate(zip(batches, requests, strict=True)):
            stacks.setdefault((batch.template, request.pub.shots), []).append(place)
        results = {}
        for (template, shots), places in stacks.items():
            weights = np.concatenate([batches[place].weights for place in places])
            clbits = template.planned("clbits", partial(_Clbits, template)).draw(
                weights, shots, rng
            )
            for place in places:
                own, clbits = clbits[: len(values[place])], clbits[len(values[place]) :]
                results[place] = _result_of(requests[place].pub, own)
        ordered = [results[place] for place in range(len(requests))]
        return PrimitiveResult(ordered, metadata={"version": 2})


def device_noise_of(sampler: Sampler) -> DeviceNoise | None:
    return sampler._device_noise  # noqa: SLF001


class _Clbits:
    """The classical bits of a template. Each is a function of some qubits' bits at the end."""

    def __init__(self, template: Template) -> None:
        reading = template.read(keeps_results=True)
        values = [reading.value_of_bit(bit) for bit in reading.source.clbits]
        values = [reading.program.on_qubits(value) for value in values]
        qubits = list(dict.fromkeys(qubit for value in values for qubit in value.records))
        column_of = {qubit: column for column, qubit in enumerate(qubits)}
        self._tables = {
            clbit: (value.table, [column_of[qubit] for qubit in value.records])
            for clbit, value in enumerate(values)
            if value.table.tolist() != [0, 1]
        }
        # Most bits are plain results. The others take any column, which their tables overwrite.
        self._columns = [column_of[value.records[0]] if value.records else 0 for value in values]
        circuit = freeze(template.finished(reading, readout=True))
        self._sampler = BitSampler(circuit, qubits or [0], _BUDGET)

    def draw(self, weights: Floats, shots: int, rng: np.random.Generator) -> Array:
        """(rows, shots, clbits)."""
        try:
            bits = self._sampler.bits(weights, _ONE_ROW, shots, rng)[:, 0]
        except TooCostlyError as refusal:  # Its remedies are settings of a network.
            raise TooCostlyError(refusal.problem) from None
        clbits = bits.take(self._columns, axis=2)
        for clbit, (table, columns) in self._tables.items():
            clbits[..., clbit] = table[tuple(bits[..., column] for column in columns)]
        return clbits


def _result_of(pub: SamplerPub, clbits: Array) -> SamplerPubResult:
    circuit = pub.circuit
    arrays = {}
    for register in circuit.cregs:
        # A BitArray has the register's last bit first, after zeros that fill its bytes.
        padded = np.zeros((*clbits.shape[:2], -(-register.size // 8) * 8), np.uint8)
        columns = [circuit.find_bit(bit).index for bit in reversed(register[:])]
        padded[..., -register.size % 8 :] = clbits.take(columns, axis=2)
        shape = (*pub.shape, pub.shots, padded.shape[2] // 8)
        arrays[register.name] = BitArray(np.packbits(padded).reshape(shape), register.size)
    metadata = {"shots": pub.shots, "circuit_metadata": circuit.metadata}
    return SamplerPubResult(DataBin(**arrays, shape=pub.shape), metadata)
