"""The bounds as formulas, in the paper's units and letters.

Widths reach 1e75 and enter to the fifth power, so the arithmetic is mpmath's, whose exponents do not
overflow. "Printed" is Melchor Hernandez et al. as they stand; docs/papers.md lists the corrections.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from mpmath import exp, gamma, inf, log, mpf, pi, sqrt

_LARGEST_EXPONENT = 150  # of the widths searched


@dataclass(frozen=True, kw_only=True)
class BoundInputs:
    """All that the bounds depend on, with f normalised as in 2.20 and gates exp(-iθG).

    The numbers are given by keyword, and kept as mpmath numbers.

    Parameters
    ----------
    m : float
        The number of qubits.
    L : float
        The number of layers.
    M, Q : float
        The sizes of the largest future and past light cones, |𝓜| and |𝓝|.
    D, D_tilde : float
        The degrees D and D̃ of the dependency graph.
    T : float
        The sum over the dependency graph in the expansion of Barbour, Karoński and Ruciński.
    N : float
        The norm N(m).
    n, d : float
        The numbers of training rows and of all rows.
    ntk_min, ntk_norm : float
        The NTK's least eigenvalue on the training rows, and its norm from those to all rows.
    covariance_min, covariance_norm, covariance_trace, variance_min : float
        The covariance's least and largest eigenvalues, trace and least diagonal entry, on all rows.
    Y : float
        The norm of the targets.
    delta : float
        The probability of failure.
    s : float
        The truncation of the Wasserstein distance.
    epsilon : float
        The deviation of the NTK in Theorem 7.2.
    spread : float
        The bound on |f_k − E f_k|: 1, or 2 where the terms have means.
    """

    m: mpf
    L: mpf
    M: mpf
    Q: mpf
    D: mpf
    D_tilde: mpf
    T: mpf
    N: mpf
    n: mpf
    d: mpf
    ntk_min: mpf
    ntk_norm: mpf
    covariance_min: mpf
    covariance_norm: mpf
    covariance_trace: mpf
    variance_min: mpf
    Y: mpf
    delta: mpf = 0.1
    s: mpf = 1.0
    epsilon: mpf = 0.1
    spread: mpf = 1.0

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, mpf(getattr(self, field.name)))

    def at_width(self, m: float) -> "BoundInputs":
        """Scale the inputs of a periodic circuit to another width.

        Parameters
        ----------
        m : float
            The number of qubits.

        Returns
        -------
        BoundInputs
            The inputs there. N² and T grow in proportion.
        """
        growth = mpf(m) / self.m
        return replace(self, m=m, N=self.N * sqrt(growth), T=self.T * growth)

    def value(self, name: str) -> float:
        """Evaluate a bound, in the paper's units.

        Parameters
        ----------
        name : str
            Its name, such as "5.1".

        Returns
        -------
        float
            The bound. It is infinite where it is undefined.
        """
        return float(_defined(FORMULAS[name].value, self))

    def sides(self, name: str) -> tuple[float, float]:
        """Evaluate the two sides of a numerical condition.

        Parameters
        ----------
        name : str
            Its name, such as "2.42".

        Returns
        -------
        tuple of float
            The sides. It holds if the first is at most the second.
        """
        small, large = CONDITIONS[name]
        return float(_defined(small, self)), float(large(self))

    def holds(self, name: str) -> bool:
        """Check a numerical condition.

        Parameters
        ----------
        name : str
            Its name, such as "2.42".

        Returns
        -------
        bool
            Whether it holds.
        """
        small, large = CONDITIONS[name]
        return bool(_defined(small, self) <= large(self))

    def width_for(self, name: str) -> float:
        """Find the width from which a condition holds, or a bound applies and beats the trivial one.

        Parameters
        ----------
        name : str
            The name of the condition or the bound.

        Returns
        -------
        float
            The number of qubits. It is infinite if there is none below 1e150.
        """

        def good(exponent: float) -> bool:
            wide = self.at_width(mpf(10) ** exponent)
            if name in CONDITIONS:
                return wide.holds(name)
            formula = FORMULAS[name]
            conditions = [wide.holds(need) for need in formula.needs if need in CONDITIONS]
            return all(conditions) and bool(_defined(formula.value, wide) < formula.trivial(wide))

        high = float(_LARGEST_EXPONENT)
        if not good(high):
            return float("inf")
        while high > 0 and good(high - 3):
            high -= 3
        low = high - 3
        for _ in range(14):
            middle = (low + high) / 2
            if good(middle):
                high = middle
            else:
                low = middle
        return max(10.0**high, 1.0)


def _defined(function: Callable[[BoundInputs], Any], v: BoundInputs) -> Any:
    try:
        value = function(v)
    except ZeroDivisionError:
        return inf
    return value if isinstance(value, mpf) and value >= 0 else inf


def _kappa(v: BoundInputs) -> Any:
    return sqrt(v.covariance_norm) / v.covariance_min


def _omega(d: Any, x: Any) -> Any:
    """The modulus ω of 6.19."""
    constant = 2**1.5 * (2 + 1 / d) * gamma((d + 1) / 2) / gamma(d / 2)
    return x * (constant - 2 * log(x)) if x <= 1 else constant


def _stein_printed(v: BoundInputs, d: Any) -> Any:
    """The printed bound 6.15, which with d = n is 7.63."""
    return (
        2 * _kappa(v) * d**1.5 * v.D * sqrt(v.D_tilde) + v.m * v.D * d * _omega(d, v.D / v.N)
    ) / v.N**2


def _stein_proved(v: BoundInputs) -> Any:
    modulus = _omega(v.d, v.D * sqrt(v.d / v.covariance_min) / v.N)
    return (
        _kappa(v)
        * (2 * v.d**1.5 * v.D * sqrt(v.m * v.D_tilde) + v.m * v.D * v.d * modulus)
        / v.N**2
    )


def _theorem_5_1(v: BoundInputs) -> Any:
    return v.d**1.5 * (2 * _kappa(v) + 6) * v.m * (v.M * v.Q) ** 3.5 * (1 + log(v.N)) / v.N**3


def _g(v: BoundInputs, delta: Any) -> Any:
    """g of 7.13: how far the empirical NTK may be from the analytic one."""
    return 16 * v.n * sqrt(v.L * v.m) * v.M**2 * v.Q * sqrt(log(2 * v.n**2 / delta)) / v.N**2


def _radius(v: BoundInputs, delta: Any) -> Any:
    """R of 7.1: a bound on the initial residual."""
    return v.Y + sqrt(2 * v.n / delta)


def _a_b(v: BoundInputs, delta: Any) -> tuple[Any, Any]:
    """The coefficients of the quadratic whose root is λ̃ (7.16)."""
    a = 16 * v.n * v.L * v.m * v.M**2 * v.Q / v.N**2
    b = 2 * sqrt(v.n) * _radius(v, delta) * v.M / v.N
    return a, b


def _root_condition(v: BoundInputs, delta: Any) -> Any:
    """(H), Δ² ≥ 4ab with Δ = λ - g, as a lower limit on λ."""
    a, b = _a_b(v, delta)
    return _g(v, delta) + 2 * sqrt(a * b)


def training_rate(v: BoundInputs) -> Any:
    """λ̃ of 7.16, or NaN where (H) fails."""
    (a, b) = _a_b(v, v.delta)
    gap = v.ntk_min - _g(v, v.delta)
    return (gap + sqrt(gap**2 - 4 * a * b)) / 2 if v.holds("H") else mpf("nan")


def _z(v: BoundInputs) -> Any:
    """Z, without its logarithm."""
    return v.L**2 * v.m**2 * v.M**5 * v.Q**2 / v.N**5


def _linear_gap(v: BoundInputs, rate: Any, logarithm: Any) -> Any:
    return 132 * v.n**2 * _radius(v, v.delta) ** 2 * (1 + rate**-3) * _z(v) * logarithm


def _tail(v: BoundInputs) -> Any:
    """The tail bound 7.21."""
    return exp(-(v.epsilon**2) * v.N**4 / (256 * v.L * v.m * v.M**4 * v.Q**2))


def _lemma_7_1(v: BoundInputs) -> Any:
    radius = _radius(v, 1 / sqrt(v.N))
    return 132 * v.n**2 * sqrt(v.d) * radius**2 * (1 + 27 / v.ntk_min**3) * _z(v) * (
        1 + log(v.N)
    ) + v.s / sqrt(v.N)


def _lemma_7_2_printed(v: BoundInputs) -> Any:
    residual = sqrt(v.n + v.Y**2)
    spread = v.L * v.m * v.M**2
    drift = 1 / v.ntk_min + 6 * sqrt(v.d * v.n) * spread / (v.ntk_min * v.N) ** 2
    initial = _stein_printed(v, v.d) + v.ntk_norm * _stein_printed(v, v.n) / v.ntk_min
    return initial + 2 / sqrt(v.N) * drift * residual + v.s * exp(-(v.N**3) / (256 * spread * v.d))


def _lemma_7_2_proved(v: BoundInputs) -> Any:
    epsilon = 1 / sqrt(v.N)
    main = (1 + v.ntk_norm / v.ntk_min) * (
        _stein_proved(v) + epsilon * sqrt(v.n + v.Y**2) / (v.ntk_min - epsilon)
    )
    exponent = epsilon**2 * v.N**4 / (128 * v.d * v.n * v.L * v.m * v.M**4 * v.Q**2)
    return main + 2 * v.s * v.d * v.n * exp(-exponent) if epsilon < v.ntk_min else inf


def _theorem_5_2_printed(v: BoundInputs) -> Any:
    constant = (
        96 * v.s * v.d
        + 8 * _kappa(v) * sqrt(v.d) * (v.d + 4 * v.n**2)
        + 132 * v.n**2 * sqrt(v.d) * (2 * v.Y**2 + 4 * v.n) * (1 + 27 / v.ntk_min**3)
        + 2 * (sqrt(v.n) + v.Y) * (1 / v.ntk_min + 6 * sqrt(v.d * v.n) / v.ntk_min**2)
    )
    return constant * v.L**2 * v.m**2.25 * v.M**5.5 * v.Q**4.5 * (1 + log(v.N)) / v.N**5


def _ross(v: BoundInputs) -> Any:
    """Ross (2011), Theorem 3.6, with only |f_k - E f_k| ≤ spread."""
    size = v.spread / v.N
    return v.D**2 * v.m * size**3 / v.variance_min + sqrt(
        28 / pi * v.D**3 * v.m * size**4 / v.variance_min
    )


def _smoothing(v: BoundInputs) -> Any:
    """B of the several-output bound."""
    return v.T * v.d**1.5 * (v.spread / v.N) ** 3 / v.covariance_min


def _several(v: BoundInputs) -> Any:
    size = _smoothing(v)
    return size * (0.5 + log(2 * sqrt(v.covariance_trace) / size)) if v.holds("B ≤ τ") else inf


_Side = Callable[[BoundInputs], Any]
CONDITIONS: dict[str, tuple[_Side, _Side]] = {
    "N ≥ 1": (lambda v: mpf(1), lambda v: v.N),
    "2.42": (lambda v: 6 * _g(v, 1 / sqrt(v.N)), lambda v: v.ntk_min),
    "2.43": (lambda v: v.L * v.m * (v.M * v.Q) ** 2 / v.N**3, lambda v: 1 / (256 * v.d * log(2))),
    "7.2": (lambda v: 6 * _g(v, v.delta), lambda v: v.ntk_min),
    "H": (lambda v: _root_condition(v, v.delta), lambda v: v.ntk_min),
    "H at δ = N^-½": (lambda v: _root_condition(v, 1 / sqrt(v.N)), lambda v: v.ntk_min),
    "N^-½ < λ": (lambda v: 1 / sqrt(v.N), lambda v: v.ntk_min),
    "B ≤ τ": (_smoothing, lambda v: sqrt(v.covariance_trace)),
}


class BoundFormula(NamedTuple):
    quantity: str
    unit: str  # "value", "weight", "loss" or "probability"
    value: _Side
    trivial: _Side
    needs: tuple[str, ...]  # conditions, and the assumptions on the circuit
    proved: bool = True


def _initial(value: _Side, needs: tuple[str, ...], proved: bool = True) -> BoundFormula:
    return BoundFormula(
        "W₁ at initialisation",
        "value",
        value,
        lambda v: sqrt(2 * v.covariance_trace),
        needs,
        proved,
    )


def _one_input(value: _Side) -> BoundFormula:
    return BoundFormula(
        "W₁ at initialisation, any one input", "value", value, lambda v: sqrt(2), ("local",)
    )


def _truncated(
    quantity: str, value: _Side, needs: tuple[str, ...], proved: bool = True
) -> BoundFormula:
    return BoundFormula(
        f"W₁ˢ({quantity}), at all times",
        "value",
        value,
        lambda v: v.s,
        (*_TRAINING, *needs),
        proved,
    )


_START = ("A1", "A2", "N ≥ 1", "K₀ invertible")
_TRAINING = ("A1", "A2", "N ≥ 1", "A3", "one scale")
_LAZY = (*_TRAINING, "7.2")
_A4 = ("2.42", "2.43")
_STRONG = ("2.42", "H at δ = N^-½")
_B2 = ("K₀ invertible", "N^-½ < λ")
_MOVE = ("the largest move of a weight", "weight")
_GAP = ("the largest |f - f_lin|", "value")
_TAIL = ("P(|K̂ - K| ≥ ε) for one entry", "probability")

FORMULAS = {
    "5.1": _initial(_theorem_5_1, _START),
    "6.15 printed": _initial(lambda v: _stein_printed(v, v.d), _START, proved=False),
    "6.15": _initial(_stein_proved, _START),
    "several outputs": _initial(_several, ("local", "K₀ invertible", "B ≤ τ")),
    "Ross": _one_input(_ross),
    "BKR": _one_input(lambda v: 2 * v.T * (v.spread / v.N) ** 3 / v.variance_min),
    "7.1 loss": BoundFormula(
        "the loss at time 1/λ",
        "loss",
        lambda v: _radius(v, v.delta) ** 2 / 2 * exp(-2 * training_rate(v) / v.ntk_min),
        lambda v: _radius(v, v.delta) ** 2 / 2,
        (*_LAZY, "H"),
    ),
    "7.1 move printed": BoundFormula(
        *_MOVE,
        lambda v: 2 * sqrt(v.n * _radius(v, v.delta)) * v.M / v.N * 3 / v.ntk_min,
        lambda v: pi / 2,
        _LAZY,
        False,
    ),
    "7.1 move": BoundFormula(
        *_MOVE, lambda v: _a_b(v, v.delta)[1] / training_rate(v), lambda v: pi / 2, (*_LAZY, "H")
    ),
    "7.1 gap printed": BoundFormula(
        *_GAP, lambda v: _linear_gap(v, v.ntk_min / 3, log(v.N)), lambda v: mpf(1), _LAZY, False
    ),
    "7.1 gap": BoundFormula(
        *_GAP,
        lambda v: _linear_gap(v, training_rate(v), 1 + log(v.N)),
        lambda v: mpf(1),
        (*_LAZY, "H"),
    ),
    "7.2 printed": BoundFormula(*_TAIL, _tail, lambda v: mpf(1), ("A1", "one scale"), False),
    "7.2 tail": BoundFormula(
        *_TAIL, lambda v: min(mpf(1), 2 * _tail(v) ** 2), lambda v: mpf(1), ("A1", "one scale")
    ),
    "Lemma 7.1 printed": _truncated("f, f_lin", _lemma_7_1, _A4, proved=False),
    "Lemma 7.1": _truncated("f, f_lin", _lemma_7_1, _STRONG),
    "Lemma 7.2 printed": _truncated(
        "f_lin, Gaussian", _lemma_7_2_printed, ("K₀ invertible",), proved=False
    ),
    "Lemma 7.2": _truncated("f_lin, Gaussian", _lemma_7_2_proved, _B2),
    "5.2 printed": _truncated(
        "f, Gaussian", _theorem_5_2_printed, (*_A4, "K₀ invertible"), proved=False
    ),
    "5.2": _truncated(
        "f, Gaussian", lambda v: _lemma_7_1(v) + _lemma_7_2_proved(v), (*_STRONG, *_B2)
    ),
}
