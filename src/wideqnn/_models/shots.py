"""Finite shots. Terms that agree on every qubit are measured together, and so are correlated."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints, owners_of, starts_of, take_rows
from wideqnn._backends.cpu.backend import CPU_BACKEND, CpuBackend
from wideqnn._budget import Budget
from wideqnn._circuit.circuit import freeze, thaw
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.observables import Observables, Term, TermSum, read_observables
from wideqnn._compile.cones import Side, Tiles, Walker
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._compile.program import Program, make_program
from wideqnn._compile.strategy import Strategy
from wideqnn._evaluate.batches import spans
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.outcomes import Outcomes
from wideqnn._models.counts import Counts
from wideqnn._models.sampler import BitSampler
from wideqnn._states.steps import has_noise

_MOST_MEASURED_QUBITS = 16
# True outcomes may take as many operations as the moments or, without noise, this many at one point.
_TRUE_OUTCOME_COST = 3e7
_COST_PER_LETTER = 60  # of one term in one shot
_MOST_LETTERS = 10**7  # in all the shots at one point
_LETTERS_AT_A_TIME = 10**6
_BASIS = str.maketrans("01", "ZZ")
_EIGENVALUES = {"X": (1, -1), "Y": (1, -1), "Z": (1, -1), "0": (1, 0), "1": (0, 1)}
_BYTES_PER_PAIR = 128  # of terms and a qubit in both their cones


class Measurement(NamedTuple):
    """One setting of the qubits' bases.

    `method` is "exact" if outcomes are drawn from their true distribution, or "gaussian" if many
    shots are drawn from the true mean and covariance.
    """

    terms: int
    qubits: int
    method: str


class Shots:
    """Results are (S, n, C), for the observables without their multiples of the identity."""

    def __init__(
        self, circuit: FrozenCircuit, observables: Observables, budget: Budget, strategy: Strategy
    ) -> None:
        self._outputs = len(observables.constants)
        terms = observables.terms()
        backend = CPU_BACKEND.with_workspace(budget)
        self._groups = [
            _Group(
                circuit,
                [terms[index] for index in chosen],
                observables.outputs[chosen],
                basis,
                budget,
                strategy,
                backend,
            )
            for basis, chosen in _settings(terms)
        ]

    @property
    def measurements(self) -> list[Measurement]:
        return [group.measurement for group in self._groups]

    def variance(self, theta: Floats, X: Floats) -> Floats:
        variance = np.zeros((len(theta), len(X), self._outputs))
        for group in self._groups:
            diagonal = np.diagonal(group.moments(theta, X)[1], axis1=1, axis2=2)
            variance[..., group.outputs] += diagonal.reshape(len(theta), len(X), len(group.outputs))
        return np.maximum(variance, 0)

    def sample(self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator) -> Floats:
        values = np.zeros((len(theta), len(X), self._outputs))
        for group in self._groups:
            values[..., group.outputs] += group.sample(theta, X, shots, rng)
        return values


def _settings(terms: Sequence[Term]) -> list[tuple[dict[int, str], list[int]]]:
    """Each term joins the first setting that it agrees with."""
    settings: list[tuple[dict[int, str], list[int]]] = []
    for index, term in enumerate(terms):
        needs = dict(zip(term.qubits, term.letters.translate(_BASIS), strict=True))
        for basis, chosen in settings:
            if all(basis.get(qubit, letter) == letter for qubit, letter in needs.items()):
                basis.update(needs)
                chosen.append(index)
                break
        else:
            settings.append((needs, [index]))
    return settings


class _Group:
    def __init__(
        self,
        circuit: FrozenCircuit,
        terms: list[Term],
        outputs: Ints,
        basis: dict[int, str],
        budget: Budget,
        strategy: Strategy,
        backend: CpuBackend,
    ) -> None:
        self._backend = backend
        self._circuit = circuit
        self._terms = terms
        self._letters = sum(len(term.letters) for term in terms)
        self._basis = basis
        self._budget = budget
        self._strategy = strategy
        self.outputs, self._output_of = np.unique(outputs, return_inverse=True)

    @property
    def measurement(self) -> Measurement:
        exact = len(self._terms) == 1 or self._outcomes is not None
        return Measurement(len(self._terms), len(self._basis), "exact" if exact else "gaussian")

    def sample(self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator) -> Floats:
        if len(self._terms) == 1:
            return self._sample_one_term(theta, X, shots, rng)
        if self._outcomes is not None:
            outcomes, values = self._outcomes
            counts = (rng.multinomial(shots, p / p.sum()) for p in outcomes.probabilities(theta, X))
            return np.reshape(
                [count @ values / shots for count in counts],
                (len(theta), len(X), len(self.outputs)),
            )
        if self._are_bits_cheap(shots):
            return self._sample_from_bits(theta, X, shots, rng)
        means, covariance = self.moments(theta, X)
        sums = self._counts.draw(means, covariance, shots, rng)
        return sums.reshape(len(theta), len(X), len(self.outputs))

    def _are_bits_cheap(self, shots: int) -> bool:
        letters = shots * self._letters
        if letters > _MOST_LETTERS:
            return False

        def is_within(cost: float) -> bool:
            rest = min(cost - letters * _COST_PER_LETTER, self._budget.operations)
            return rest > 0 and self._sampler.cost(shots) < rest

        if not has_noise(self._circuit) and is_within(_TRUE_OUTCOME_COST):
            return True
        seconds = sum(evaluator.seconds for evaluator in self._second_moments[:2])
        return is_within(seconds * OPERATIONS_PER_SECOND)

    def _sample_from_bits(
        self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        column_of = {qubit: column for column, qubit in enumerate(self._basis)}
        columns = [column_of[qubit] for term in self._terms for qubit in term.qubits]
        letters = [letter for term in self._terms for letter in term.letters]
        eigenvalues = np.array([_EIGENVALUES[letter] for letter in letters], np.int8)
        starts = starts_of([len(term.letters) for term in self._terms])[:-1]
        coefficients = np.array([term.coefficient for term in self._terms])
        values = np.zeros((len(theta), len(X), len(self.outputs)))
        points = _LETTERS_AT_A_TIME // (shots * self._letters) + 1
        for members, rows in spans(len(theta), len(X), points):
            bits = self._sampler.bits(theta[members], X[rows], shots, rng).take(columns, axis=-1)
            factors = eigenvalues[:, 0] + bits * (eigenvalues[:, 1] - eigenvalues[:, 0])
            totals = np.multiply.reduceat(factors, starts, axis=-1, dtype=np.int8).sum(axis=2)
            np.add.at(values[members, rows].T, self._output_of, (coefficients * totals).T)
        return values / shots

    def _sample_one_term(
        self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        """A term is 1, -1 or, if it holds projectors, 0."""
        coefficient = self._terms[0].coefficient
        means, covariance = self.moments(theta, X)
        first = means[:, 0] / coefficient
        second = covariance[:, 0, 0] / coefficient**2 + first**2
        chances = np.stack([(second + first) / 2, (second - first) / 2, 1 - second], axis=1)
        chances = np.clip(chances, 0, 1)
        counts = rng.multinomial(shots, chances / chances.sum(axis=1, keepdims=True))
        return (counts @ [1, -1, 0] / shots * coefficient).reshape(len(theta), len(X), 1)

    def moments(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        """At each of the S·n points, the terms' means and the outputs' covariance (C, C) in one shot."""
        singles, products, constants, blocks, overlaps = self._second_moments
        count = len(self.outputs)
        points = len(theta) * len(X)
        size = 8.0 * points * (3 * count**2 + 8 * len(self._terms))
        self._budget.check_memory(size, "The moments of the shots")
        means = singles.values(theta, X).reshape(points, len(self._terms))
        second = products.values(theta, X).reshape(points, len(blocks)) + constants
        covariance = np.zeros((points, count, count))
        terms_of = [np.flatnonzero(self._output_of == output) for output in range(count)]
        for block, (a, b) in enumerate(blocks):
            coupling = overlaps if count == 1 else overlaps[terms_of[a]][:, terms_of[b]]
            joint = np.sum((means[:, terms_of[a]] @ coupling) * means[:, terms_of[b]], axis=1)
            covariance[:, a, b] = covariance[:, b, a] = second[:, block] - joint
        return means, covariance

    @cached_property
    def _second_moments(self) -> tuple[Evaluator, Evaluator, Floats, list[tuple[int, int]], Any]:
        """Only terms whose cones share a qubit can correlate."""
        program = self._program(self._circuit, [TermSum([term]) for term in self._terms])[0]
        overlaps = _overlaps(program, self._budget)
        blocks: dict[tuple[int, int], list[Term]] = {}
        output_of = self._output_of.tolist()
        for a, b in np.transpose(overlaps.nonzero()).tolist():
            if (output_of[a], a) <= (output_of[b], b):
                copies = 2 if a != b and output_of[a] == output_of[b] else 1
                blocks.setdefault((output_of[a], output_of[b]), []).append(
                    _product(self._terms[a], self._terms[b], copies)
                )
        products, constants = self._program(self._circuit, list(map(TermSum, blocks.values())))
        first, second = (
            Evaluator.plan(p, self._budget, self._strategy, self._backend)
            for p in (program, products)
        )
        return first, second, constants, list(blocks), overlaps

    @cached_property
    def _outcomes(self) -> tuple[Outcomes, Floats] | None:
        """The outcomes' distribution and each one's values, if the measured qubits' cone is small."""
        if len(self._basis) > _MOST_MEASURED_QUBITS:
            return None
        qubits = list(self._basis)
        projector = TermSum([Term(1.0, "0" * len(qubits), qubits)])
        program = self._program(self._rotated, [projector])[0]
        if (outcomes := Outcomes.if_small(program, self._backend)) is None:
            return None
        values = np.zeros((len(outcomes.bits), len(self.outputs)))
        for term, output in zip(self._terms, self._output_of, strict=True):
            factors = zip(term.letters, term.qubits, strict=True)
            signs = [
                np.take(_EIGENVALUES[letter], outcomes.bits[:, qubits.index(qubit)])
                for letter, qubit in factors
            ]
            values[:, output] += term.coefficient * np.prod(signs, axis=0)
        return outcomes, values

    @cached_property
    def _rotated(self) -> FrozenCircuit:
        """The circuit, followed by the turn of each measured qubit's basis into that of Z."""
        circuit = thaw(self._circuit)
        circuit.ry(-np.pi / 2, [qubit for qubit, letter in self._basis.items() if letter == "X"])
        circuit.rx(np.pi / 2, [qubit for qubit, letter in self._basis.items() if letter == "Y"])
        return freeze(circuit)

    @cached_property
    def _counts(self) -> Counts:
        return Counts(self._terms, self._output_of)

    @cached_property
    def _sampler(self) -> BitSampler:
        return BitSampler(self._rotated, list(self._basis), self._budget)

    @staticmethod
    def _program(circuit: FrozenCircuit, sums: list[TermSum]) -> tuple[Program, Floats]:
        observables = read_observables(sums, circuit.num_qubits)
        return make_program(circuit, observables), observables.constants


def _overlaps(program: Program, budget: Budget) -> Any:
    from scipy.sparse import csr_array

    cones = Walker(program.ops, program.num_wires, program.source).cones(
        Tiles.single(program.terms, Side.LEFT)
    )
    starts, pieces = take_rows(program.ops.starts, cones.ops)
    terms = owners_of(cones.starts)[owners_of(starts)]
    wires = csr_array((np.ones(len(terms), bool), (terms, program.ops.wires[pieces])))
    pairs = min(np.square(wires.sum(axis=0), dtype=float).sum(), len(program.terms) ** 2)
    budget.check_memory(
        pairs * _BYTES_PER_PAIR, "The variance of the shots", "Use fewer qubits or layers"
    )
    return (wires @ wires.T).astype(float)


def _product(first: Term, second: Term, copies: int) -> Term:
    """The product of two terms of one setting."""
    letters = dict(zip(first.qubits, first.letters, strict=True))
    coefficient = copies * first.coefficient * second.coefficient
    for qubit, letter in zip(second.qubits, second.letters, strict=True):
        other = letters.pop(qubit, None)
        projectors = {letter, other} & {"0", "1"}
        if other is None:
            letters[qubit] = letter
        elif projectors:
            letters[qubit] = min(projectors)  # type: ignore[type-var,assignment]
            coefficient *= 0 if len(projectors) == 2 else -1 if {letter, other} == {"Z", "1"} else 1
    return Term(coefficient, "".join(letters.values()), list(letters))
