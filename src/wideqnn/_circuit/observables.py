"""Observables as flat arrays of terms, each a product of one-qubit Paulis and projectors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from wideqnn._arrays import Floats, Ints, starts_of
from wideqnn._checks import real_array
from wideqnn._circuit.arguments import qubit_array
from wideqnn._circuit.gates import LETTERS
from wideqnn._errors import InputError

FACTORS = LETTERS + "01"  # the Paulis, then |0⟩⟨0| and |1⟩⟨1|
PROJECTOR = len(LETTERS)
_FACTOR = re.compile(r"([IXYZ])([0-9]{1,12})")


@dataclass(frozen=True)
class Projector:
    """The projector on a bit string, as an observable. Its value is that outcome's probability.

    Parameters
    ----------
    bits : str
        The outcome, such as "01".
    qubits : sequence of int, optional
        The qubit of each bit. By default the bits belong to qubits 0, 1, 2, … in turn.

    Examples
    --------
    >>> import wideqnn as wq
    >>> c = wq.Circuit(2)
    >>> c.x(1)
    >>> wq.Network(c, wq.Projector("01"))([])
    array([1.])
    """

    bits: str
    qubits: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.bits, str) or not self.bits or self.bits.strip("01"):
            raise InputError(f"bits must be a string of 0 and 1, not {self.bits!r:.80}.")
        given = range(len(self.bits)) if self.qubits is None else self.qubits
        qubits = np.array(given, object).ravel().tolist()
        if not all(np.issubdtype(type(qubit), np.integer) for qubit in qubits):
            raise InputError(f"A projector needs whole numbers as qubits, not {given!r:.80}.")
        if len(qubits) != len(self.bits) or len(set(qubits)) < len(qubits):
            raise InputError(
                f"A projector on {len(self.bits)} bits needs as many distinct qubits, "
                f"not {qubits!r:.80}."
            )
        object.__setattr__(self, "qubits", tuple(map(int, qubits)))


_OneObservable: TypeAlias = "str | Mapping[str, float] | Projector | TermSum | None"
Observable: TypeAlias = "_OneObservable | Sequence[_OneObservable]"


class Term(NamedTuple):
    """A multiple of a product of one-qubit Paulis and projectors."""

    coefficient: float
    letters: str  # from FACTORS, without I
    qubits: Sequence[int]


@dataclass(frozen=True)
class TermSum:
    """One observable, as importers hand it over."""

    terms: Sequence[Term]


class Observables(NamedTuple):
    """One or several observables. Term t is the product of factors starts[t]:starts[t + 1]."""

    starts: Ints
    qubits: Ints
    letters: Ints  # indices into FACTORS
    coefficients: Floats
    outputs: Ints  # the observable that each term belongs to
    constants: Floats  # each observable's multiple of the identity
    listed: bool  # whether results have an axis for the observables

    def terms(self) -> list[Term]:
        letters = "".join(FACTORS[letter] for letter in self.letters.tolist())
        qubits = self.qubits.tolist()
        spans = zip(self.coefficients.tolist(), pairwise(self.starts.tolist()), strict=True)
        return [Term(coefficient, letters[a:b], qubits[a:b]) for coefficient, (a, b) in spans]


def read_observables(observable: Any, num_qubits: int) -> Observables:
    if observable is None:
        each = np.arange(num_qubits)
        letters = np.full(num_qubits, LETTERS.index("Z"))
        ones = np.ones(num_qubits)
        starts = np.arange(num_qubits + 1)
        return Observables(starts, each, letters, ones, np.zeros_like(each), np.zeros(1), False)
    listed = isinstance(observable, list | tuple)
    items = observable if listed else [observable]
    if not items:
        raise InputError("The list of observables is empty. Give at least one.")
    terms = []
    outputs = []
    constants = np.zeros(len(items))
    for output, item in enumerate(items):
        for term in terms_of(item, num_qubits):
            if not term.letters:
                constants[output] += term.coefficient
            elif term.coefficient:
                terms.append(term)
                outputs.append(output)
    return Observables(
        starts_of([len(term.letters) for term in terms]),
        qubit_array(
            [qubit for term in terms for qubit in term.qubits], num_qubits, "The observable"
        ),
        np.array([FACTORS.index(letter) for term in terms for letter in term.letters], int),
        np.array([term.coefficient for term in terms], float),
        np.array(outputs, int),
        constants,
        listed,
    )


def terms_of(observable: Any, num_qubits: int) -> Sequence[Term]:
    if observable is None:
        return [Term(1.0, "Z", [qubit]) for qubit in range(num_qubits)]
    if isinstance(observable, TermSum):
        return observable.terms
    if isinstance(observable, Projector):
        return [Term(1.0, observable.bits, observable.qubits or ())]
    if isinstance(observable, str):
        return [_parse(observable, 1.0)]
    if isinstance(observable, Mapping):
        return [_parse(text, coefficient) for text, coefficient in observable.items()]
    raise InputError(
        'An observable is a dict such as {"Z0": 1.0, "X3 Z4": 0.5}, a Projector, or a flat list '
        f"of these, not {observable!r:.80}."
    )


def _parse(text: Any, coefficient: Any) -> Term:
    if not isinstance(text, str) or _FACTOR.sub("", text).strip() not in ("", "I"):
        raise InputError(
            f"Cannot read the Pauli string {text!r:.80}. "
            'Follow each letter with its qubit, as in "X3 Z4"; "I" is the identity.'
        )
    value = real_array(coefficient, f"The coefficient of {text!r:.80}")
    if value.ndim:
        raise InputError(f"The coefficient of {text!r:.80} must be one number.")
    factors = {}
    for letter, digits in _FACTOR.findall(text):
        if int(digits) in factors:
            raise InputError(f"The Pauli string {text!r:.80} names qubit {int(digits)} twice.")
        factors[int(digits)] = letter
    qubits = sorted(qubit for qubit, letter in factors.items() if letter != "I")
    return Term(float(value), "".join(factors[qubit] for qubit in qubits), qubits)
