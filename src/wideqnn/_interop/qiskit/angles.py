"""Qiskit's parameter expressions as a circuit's."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from wideqnn._circuit.expressions import Expression
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require
from wideqnn._interop.verify import MOST_WHOLE_QUBITS

_MOST_COMPARED = 8
# By the name of SymPy's class. Every parameter is real.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Pow": operator.pow,
    "Abs": abs,
    "re": np.positive,
    "conjugate": np.positive,
    **{name: getattr(np, name) for name in "sin cos tan asin acos atan exp log sign".split()},
}


class AngleTranslator:
    """`translated` pairs each distinct expression so far with ours, for the check."""

    def __init__(self, symbols: Mapping[str, Expression]) -> None:
        self._symbols = symbols
        self.translated: list[tuple[Any, Any]] = []
        self._known: dict[frozenset[str], list[tuple[Any, Any]]] = {}

    def of(self, value: Any) -> Any:
        """A float, or a scalar expression."""
        if not getattr(value, "parameters", None):
            return _real(value)
        # Qiskit cannot hash every expression, so those on the same parameters are compared.
        alike = self._known.setdefault(frozenset(item.name for item in value.parameters), [])
        for theirs, ours in alike[-_MOST_COMPARED:]:
            if theirs == value:
                return ours
        if unknown := [item.name for item in value.parameters if item.name not in self._symbols]:
            raise InputError(f"A gate's definition uses {unknown[0]}, which the circuit lacks.")
        alike.append((value, self._translate(value)))
        self.translated.append(alike[-1])
        return alike[-1][1]

    def note_phase(self, circuit: Any) -> None:
        """Keep a global phase defined at the trial points, if the check may bind its circuit."""
        if circuit.num_qubits <= MOST_WHOLE_QUBITS:
            self.of(circuit.global_phase)

    def _translate(self, value: Any) -> Any:
        if value.is_symbol():
            return self._symbols[next(iter(value.parameters)).name]
        try:
            return self._evaluate(_with_sympy(value))
        except (KeyError, RecursionError, TypeError, InputError) as error:
            if isinstance(error, ImportError):
                raise
            raise UnsupportedError(
                f"Cannot import the angle {value!s:.80}: it is not real, or nests too deep."
            ) from None

    def _evaluate(self, node: Any) -> Any:
        if node.is_Symbol:
            return self._symbols[node.name]
        if node.is_number:
            return _real(node)
        return _FUNCTIONS[type(node).__name__](*map(self._evaluate, node.args))


def _with_sympy(value: Any) -> Any:
    require("sympy")
    return value.sympify()


def _real(value: Any) -> float:
    number = complex(value)
    if abs(number.imag) > 1e-12:
        raise InputError(f"The angle {value} is not a real number.")
    return float(number.real)
