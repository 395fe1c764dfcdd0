"""A network's observable, in the forms in which users give one."""

from collections import defaultdict
from itertools import product

from wideqnn._circuit.observables import Observables, Projector, Term, TermSum

Observable = dict[str, float] | Projector | TermSum

_MOST_EXPANDED_TERMS = 1 << 16
_AS_PAULIS = {"0": (("I", 0.5), ("Z", 0.5)), "1": (("I", 0.5), ("Z", -0.5))}


def as_given(observables: Observables) -> Observable | list[Observable]:
    """What `read_observables` would turn into these observables."""
    sums: list[list[Term]] = [
        [Term(constant, "", [])] if constant else [] for constant in observables.constants.tolist()
    ]
    for output, term in zip(observables.outputs.tolist(), observables.terms(), strict=True):
        sums[output].append(term)
    results = [_plainest_form(terms) for terms in sums]
    return results if observables.listed else results[0]


def _plainest_form(terms: list[Term]) -> Observable:
    if len(terms) == 1:
        coefficient, letters, qubits = terms[0]
        if coefficient == 1 and letters and not letters.strip("01"):
            return Projector(letters, qubits)
    added = sum(2 ** (term.letters.count("0") + term.letters.count("1")) - 1 for term in terms)
    if added > _MOST_EXPANDED_TERMS:
        return TermSum(terms)
    pauli_sum: dict[str, float] = defaultdict(float)
    for term in terms:
        for factors in product(
            *(_AS_PAULIS.get(letter, [(letter, 1.0)]) for letter in term.letters)
        ):
            coefficient = term.coefficient
            names = {}
            for qubit, (letter, share) in zip(term.qubits, factors, strict=True):
                coefficient *= share
                if letter != "I":
                    names[qubit] = f"{letter}{qubit}"
            pauli_sum[" ".join(names[qubit] for qubit in sorted(names)) or "I"] += coefficient
    return dict(pauli_sum)
