"""Experts whose inputs all enter before their weights.

With O = Σ_k λ_k |v_k⟩⟨v_k|, an expert is φ(θ, x) = Σ_k λ_k |⟨χ_k(θ)|ψ(x)⟩|², where χ_k = U(θ)†v_k. So
each input and each expert is simulated once, and a mixture is the quadratic form ⟨ψ|A|ψ⟩.
"""

from functools import reduce

import numpy as np

from wideqnn._arrays import Array, Bools, Floats, moved_like, owners_of
from wideqnn._circuit.combine import inverse_of
from wideqnn._circuit.gates import MATRICES
from wideqnn._circuit.observables import Observables
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._compile.formulas import ON_INPUTS, ON_WEIGHTS, dependence
from wideqnn._models.network_function import NetworkFunction

MOST_QUBITS = 12
_MOST_DIAGONALISED = 8  # qubits; on more, the observable must be diagonal already
_FACTORS = MATRICES | {"0": np.diag([1, 0]), "1": np.diag([0, 1])}
_NEGLIGIBLE = 1e-14
_COST_PER_PRODUCT = 1.2  # operations, for two amplitudes


class Factorisation:
    """The two halves of an expert's circuit."""

    def __init__(self, network: NetworkFunction, encodes: Bools) -> None:
        circuit = network.circuit
        budget = network.budget
        states = network.device.states
        self.encoder = states(circuit.take(np.flatnonzero(encodes)), budget)
        trained = circuit.take(np.flatnonzero(~encodes))
        used, gates = np.unique(
            trained.gates, return_inverse=True
        )  # An encoding may have no inverse.
        definitions = tuple(circuit.definitions[index] for index in used)
        self.undo = states(
            inverse_of(trained._replace(definitions=definitions, gates=gates)), budget
        )
        self.place = network.device.place
        self._no_weights = np.zeros((1, circuit.num_weights))
        self._inputs = circuit.num_inputs
        self._last: tuple[Floats, Array] | None = None

    @classmethod
    def of(cls, network: NetworkFunction) -> "Factorisation | None":
        circuit = network.circuit
        if circuit.num_qubits > MOST_QUBITS or any(gate.is_channel for gate in circuit.definitions):
            return None
        on = np.zeros(len(circuit.gates), int)
        np.bitwise_or.at(
            on,
            owners_of(circuit.parameter_starts()),
            dependence(circuit).on[circuit.parameters["node"]],
        )
        encodes = on & ON_INPUTS > 0
        earlier = set[int]()
        starts = circuit.qubit_starts().tolist()
        for gate in reversed(
            range(len(on))
        ):  # whatever comes before an input belongs to the encoding
            qubits = circuit.qubits[starts[gate] : starts[gate + 1]].tolist()
            is_state = circuit.definitions[circuit.gates[gate]].name == "prepare_state"
            if encodes[gate] or is_state or earlier.intersection(qubits):
                encodes[gate] = True
                earlier.update(qubits)
        return None if (on[encodes] & ON_WEIGHTS).any() else cls(network, encodes)

    def encoded(self, X: Floats) -> Array:
        """ψ(x), (n, 2^q). Training asks for the same rows again and again."""
        last = self._last
        if last is None or type(last[0]) is not type(X) or not np.array_equal(last[0], X):
            last = self._last = X.copy(), self.encoder.states(moved_like(X, self._no_weights), X)[0]
        return last[1]

    def rows_for(self, starts: Array) -> Floats:
        return np.zeros((len(starts), self._inputs))


class FactoredExperts:
    """Weights are (S, E, P), and coefficients (S, E)."""

    def __init__(self, halves: Factorisation, eigenvalues: Floats, eigenvectors: Array) -> None:
        self._halves = halves
        self._eigenvalues = eigenvalues
        starts = np.ascontiguousarray(eigenvectors, complex)
        self._starts = halves.place(halves.rows_for(starts)), halves.place(starts)

    @classmethod
    def of(
        cls, halves: Factorisation, observables: Observables, qubits: int
    ) -> "FactoredExperts | None":
        """For one observable, without its multiple of the identity."""
        products = [
            (
                term.coefficient,
                [
                    _FACTORS[dict(zip(term.qubits, term.letters, strict=True)).get(q, "I")]
                    for q in reversed(range(qubits))
                ],
            )
            for term in observables.terms()
        ]
        if not any(letter in "XY" for term in observables.terms() for letter in term.letters):
            values = sum(
                (c * reduce(np.kron, map(np.diag, factors)) for c, factors in products),
                np.zeros(1 << qubits),
            )
            chosen = np.flatnonzero(values)
            return cls(halves, values[chosen], chosen[:, None] == np.arange(1 << qubits))
        if qubits > _MOST_DIAGONALISED:
            return None
        values, vectors = np.linalg.eigh(
            sum(c * reduce(np.kron, factors) for c, factors in products)
        )
        chosen = np.flatnonzero(np.abs(values) > _NEGLIGIBLE * np.abs(values).max())
        return cls(halves, values[chosen], vectors.T[chosen])

    def seconds(self, experts: int, rows: int) -> float:
        count, size = self._starts[1].shape
        products = size * min(experts * count * rows, (experts * count + rows) * size)
        multiplying = _COST_PER_PRODUCT * products / OPERATIONS_PER_SECOND
        return experts * count * self._halves.undo.seconds + multiplying

    def forward(self, weights: Floats, coefficients: Floats, X: Floats) -> tuple[Floats, Array]:
        """Σ_j c_j φ_j (S, n), and the states χ (S, E·rank, 2^q) for `backward`."""
        members, experts, size = weights.shape
        chi = self._halves.undo.states(weights.reshape(members * experts, size), *self._starts)
        chi = chi.reshape(members, experts * chi.shape[1], chi.shape[2])
        psi = self._halves.encoded(X)
        return np.einsum(
            "snd,nd->sn", _apply(chi, self._masses(coefficients), psi).view(float), psi.view(float)
        ), chi

    def backward(
        self, weights: Floats, coefficients: Floats, X: Floats, chi: Array, cotangent: Floats
    ) -> tuple[Floats, Floats]:
        """The gradients of Σ_x cotangent·Σ_j c_j φ_j by the weights and by the coefficients."""
        members, experts, size = weights.shape
        images = _apply(self._halves.encoded(X), cotangent, chi)
        forms = np.einsum("sed,sed->se", images.view(float), chi.view(float))
        images *= self._masses(coefficients)[..., None]
        adjoints = images.reshape(members * experts, *self._starts[1].shape)
        gradient = self._halves.undo.pull_back(
            weights.reshape(members * experts, size),
            *self._starts,
            chi.reshape(adjoints.shape),
            adjoints,
        )
        return gradient.reshape(weights.shape), forms.reshape(
            members, experts, len(self._eigenvalues)
        ) @ moved_like(X, self._eigenvalues)

    def _masses(self, coefficients: Floats) -> Floats:
        return (coefficients[..., None] * moved_like(coefficients, self._eigenvalues)).reshape(
            len(coefficients), coefficients.shape[1] * len(self._eigenvalues)
        )


def _apply(kets: Array, masses: Floats, states: Array) -> Array:
    """Σ_a mass_a |ket_a⟩⟨ket_a| on each state, in the cheaper order of products."""
    bras = np.swapaxes(kets.conj(), -1, -2)
    (count, size) = kets.shape[-2:]
    others = states.shape[-2]
    if (count + others) * size < 2 * count * others:
        return states @ (bras @ (masses[..., None] * kets))
    return (states @ bras * masses[:, None]) @ kets
