"""The paper's assumptions and theorems, evaluated for one network and data set."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._backends.linear_algebra import decompose
from wideqnn._checks import positive_number
from wideqnn._circuit.observables import read_observables
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._models.light_cones import LightCones
from wideqnn._models.model import function_of, shapes_of
from wideqnn._models.network import Network
from wideqnn._theory.formulas import CONDITIONS, FORMULAS, BoundInputs, training_rate
from wideqnn._theory.layer_form import LayerForm, layer_form

_ZERO_MEAN = 1e-12
_SINGULAR = 1e-12  # of the largest eigenvalue


class Assumption(NamedTuple):
    """One assumption or condition of the paper, checked.

    Parameters
    ----------
    holds : bool
        Whether it holds.
    statement : str
        What it says, or why it fails.
    left, right : float
        The two sides of the statement, in the paper's units, if it is an inequality.
    width : float or None
        For a periodic circuit, the width from which it holds.
    """

    holds: bool
    statement: str
    left: float = math.nan
    right: float = math.nan
    width: float | None = None


class Bound(NamedTuple):
    """One bound, in the network's own units.

    Parameters
    ----------
    quantity : str
        What is bounded.
    value : float
        The formula's value, whether or not it applies.
    trivial : float
        A bound that holds without any theorem.
    failed : tuple of str
        Its hypotheses that do not hold.
    proved : bool
        It is false for a printed form that the paper's proof does not give.
    width : float or None
        For a periodic circuit, the width from which it applies and beats `trivial`.
    """

    quantity: str
    value: float
    trivial: float
    failed: tuple[str, ...]
    proved: bool
    width: float | None

    @property
    def guarantee(self) -> float | None:
        """The value if it is proved and its hypotheses hold, else None."""
        return self.value if self.proved and not self.failed else None

    @property
    def status(self) -> str:
        """In words, whether the bound applies and says anything."""
        if self.failed:
            return "does not apply: needs " + ", ".join(self.failed)
        if not self.proved:
            return "not proved as printed"
        return "guaranteed" if self.value < self.trivial else "holds, but says nothing"


@dataclass(frozen=True, repr=False)
class Bounds:
    """What `bounds` returns. `report[name]` looks up an assumption or a theorem.

    Parameters
    ----------
    assumptions : dict
        Each `Assumption`, by its name in the paper.
    theorems : dict
        Each `Bound`, by its name in the paper.
    inputs : BoundInputs
        The paper's quantities.
    rate : float
        λ̃ of 7.16 for the network's own time, or NaN where it does not exist.
    """

    assumptions: dict[str, Assumption]
    theorems: dict[str, Bound]
    inputs: BoundInputs
    rate: float

    def __getitem__(self, name: str) -> Any:
        return self.theorems[name] if name in self.theorems else self.assumptions[name]

    def __repr__(self) -> str:
        def from_width(width: float | None) -> str:
            if width is None:
                return ""
            return f" (from {width:.0e} qubits)" if width < math.inf else " (at no width)"

        lines = []
        for name, (holds, statement, left, right, width) in self.assumptions.items():
            sides = "" if math.isnan(left) else f": {left:.3g} against {right:.3g}"
            lines.append(
                f"{name:18}{'holds' if holds else 'FAILS':7}{statement}{sides}{from_width(width)}"
            )
        lines.append("")
        for name, bound in self.theorems.items():
            figures = f"{bound.value:<10.3g}trivial {bound.trivial:<7.3g}"
            lines.append(
                f"{name:18}{figures} {bound.quantity}: {bound.status}{from_width(bound.width)}"
            )
        return "\n".join(lines)


_STATEMENTS = {
    "N ≥ 1": "1 ≤ N(m)",
    "2.42": "6g(N^-½) ≤ λ",
    "2.43": "LmM²Q²/N³ ≤ 1/(256 d log 2)",
    "7.2": "6g(δ) ≤ λ",
    "H": "g + 2√(ab) ≤ λ, so that λ̃ is real",
    "H at δ = N^-½": "g + 2√(ab) ≤ λ",
    "N^-½ < λ": "N^-½ < λ",
    "B ≤ τ": "T d^1.5 / (λ₀N³) ≤ √tr K₀",
}


class _Measured(NamedTuple):
    inputs: BoundInputs
    facts: dict[str, Assumption]  # those that do not change with the width
    units: dict[str, float]  # from the paper's to the network's


def bounds(
    network: Network,
    X: ArrayLike | None,
    y: ArrayLike,
    X_test: ArrayLike | None = None,
    delta: float = 0.1,
    truncation: float = 1.0,
    *,
    epsilon: float = 0.1,
    periodic: bool | None = None,
) -> Bounds:
    """Evaluate the assumptions and theorems of Melchor Hernandez et al. for gradient flow.

    Distances are over the distinct rows of X and X_test together.

    Parameters
    ----------
    network : Network
        It must have one output and exact kernels.
    X : array_like of shape (n, d)
        The training rows.
    y : array_like of shape (n,)
        Their targets.
    X_test : array_like of shape (n2, d), optional
        Further rows.
    delta : float
        Theorem 7.1 holds with probability 1 − delta.
    truncation : float
        s of 2.57, at which the cost in the Wasserstein distance is capped.
    epsilon : float
        The deviation of the NTK in Theorem 7.2.
    periodic : bool, optional
        By default, widths are given for the periodic ready-made circuits. True gives them for a circuit
        of your own that repeats and is already wide, and False gives none.

    Returns
    -------
    Bounds
        Each assumption and each bound.

    Examples
    --------
    >>> import wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(64, 2, 1))
    >>> report = wq.bounds(net, [[0.0], [1.0]], [1.0, -1.0], periodic=False)
    >>> report["A1"].holds, report["5.1"].status
    (True, 'holds, but says nothing')
    """
    if not isinstance(network, Network) or network.num_outputs != 1:
        raise InputError(f"The theorems are for a Network with one output, not {network!r:.100}.")
    if not positive_number(delta, "delta") < 1:
        raise InputError(f"delta is a probability of failure, below 1, not {delta}.")
    X, test_rows = shapes_of(network).read_input_pair(X, X_test, "X_test")
    if not len(X):
        raise InputError("X has no rows. The theorems need at least one training row.")
    rows = X if test_rows is None else np.vstack([X, test_rows])
    options = (
        X,
        shapes_of(network).read_targets(y, len(X)),
        np.unique(rows, axis=0),
        delta,
        positive_number(truncation, "truncation"),
        positive_number(epsilon, "epsilon"),
    )
    measured = _measure(network, *options)
    limit = measured if periodic else None
    if periodic is None:
        with suppress(UnsupportedError):
            limit = _measure(network.infinite_width(), *options)

    def width_for(name: str, needs: tuple[str, ...] = ()) -> float | None:
        if limit is None:
            return None
        possible = all(limit.facts[need].holds for need in needs if need in limit.facts)
        return limit.inputs.width_for(name) if possible else math.inf

    assumptions = measured.facts | {
        name: Assumption(
            measured.inputs.holds(name),
            _STATEMENTS[name],
            *measured.inputs.sides(name),
            width_for(name),
        )
        for name in CONDITIONS
    }
    first = assumptions["2.42"]
    second = assumptions["2.43"]
    worse = max(first, second, key=lambda part: part.left / part.right if part.right else math.inf)
    width = first.width and second.width and max(first.width, second.width)
    assumptions["A4"] = worse._replace(
        holds=first.holds and second.holds,
        statement="2.42 and 2.43; " + worse.statement,
        width=width,
    )
    theorems = {
        name: Bound(
            formula.quantity,
            measured.inputs.value(name) * measured.units[formula.unit],
            float(formula.trivial(measured.inputs)) * measured.units[formula.unit],
            tuple(need for need in formula.needs if not assumptions[need].holds),
            formula.proved,
            width_for(name, formula.needs),
        )
        for name, formula in FORMULAS.items()
    }
    numbered = sorted(name for name in assumptions if name.startswith("A"))
    ordered = {name: assumptions[name] for name in numbered} | assumptions
    return Bounds(
        ordered,
        theorems,
        measured.inputs,
        float(training_rate(measured.inputs)) * measured.units["kernel"],
    )


def _measure(
    network: Network,
    X: Floats,
    y: Floats,
    rows: Floats,
    delta: float,
    truncation: float,
    epsilon: float,
) -> _Measured:
    form = layer_form(network)
    function = function_of(network)
    if (obstacle := function.why_kernels_are_sampled()) is not None:
        reason = f"{form.gate_fault}." if form.gate_fault else obstacle.problem
        raise type(obstacle)(
            "The bounds need exact kernels, and a circuit in the layered form of Melchor "
            f"Hernandez et al.: {reason}",
            *obstacle.remedies,
        )
    covariance = function.kernels(rows, None).covariance[:, 0, :, 0]
    if not covariance.max() > 0:
        raise InputError("The network does not vary with its weights on these rows.")
    value_unit = math.sqrt(covariance.diagonal().max())
    kernel_unit = (value_unit * form.angle_scale / 2) ** 2
    spectrum = decompose(np.linalg.eigvalsh, covariance) / value_unit**2
    ntk = decompose(np.linalg.eigvalsh, function.kernels(X, None).ntk[:, 0, :, 0]) / kernel_unit
    least_ntk, least_covariance = (
        values[0] * (values[0] > _SINGULAR * values[-1]) for values in (ntk, spectrum)
    )
    mean = _largest_term_mean(network, form, rows)
    offset = abs(function.observables.constants[0]) * (not function.is_centered)
    cones = LightCones(
        function.circuit,
        read_observables({f"Z{q}": 1 for q in form.measured}, network.num_qubits),
        network.budget,
    )
    inputs = BoundInputs(
        m=network.num_qubits,
        L=form.layers,
        M=cones.future,
        Q=cones.past,
        D=cones.degree,
        D_tilde=cones.degree_tilde,
        T=_graph_sum(cones),
        N=network.norm * value_unit / form.term_norm,
        n=len(X),
        d=len(rows),
        ntk_min=least_ntk,
        ntk_norm=np.linalg.norm(function.kernels(rows, X).ntk[:, 0, :, 0], 2) / kernel_unit,
        covariance_min=least_covariance,
        covariance_norm=spectrum[-1],
        covariance_trace=spectrum.sum(),
        variance_min=max(covariance.diagonal().min(), 0) / value_unit**2,
        Y=np.linalg.norm(y) / value_unit,
        delta=delta,
        s=truncation / value_unit,
        epsilon=epsilon / kernel_unit,
        spread=2 if mean > _ZERO_MEAN else 1,
    )
    form_fault = (
        form.gate_fault
        or form.observable_fault
        or ("the observable has a multiple of the identity" if offset else "")
    )
    positive = float(inputs.variance_min) > _SINGULAR
    distribution_fault = form.distribution_fault or (
        "" if positive else "the variance is zero at some input"
    )
    facts = {
        "A1": Assumption(
            not form_fault,
            form_fault or f"{form.layers} layers of the form 2.5, and a sum of one-qubit terms",
        ),
        "A2": Assumption(
            not distribution_fault and mean <= _ZERO_MEAN,
            distribution_fault or "uniform weights, and the largest |E f_k| is 0",
            mean,
            0.0,
        ),
        "A3": Assumption(
            bool(least_ntk > 0), "0 < λ, the least eigenvalue of the NTK", 0.0, float(least_ntk)
        ),
        "K₀ invertible": Assumption(
            bool(least_covariance > 0), "0 < λ₀", 0.0, float(least_covariance)
        ),
        "one scale": Assumption(
            not form.scale_fault, form.scale_fault or "every weight enters with the same multiple"
        ),
        "local": Assumption(
            not form.observable_fault, form.observable_fault or "a sum of one-qubit terms"
        ),
    }
    units = {
        "value": value_unit,
        "loss": value_unit**2,
        "weight": 2 / form.angle_scale,
        "probability": 1.0,
        "kernel": kernel_unit,
    }
    return _Measured(inputs, facts, units)


def _largest_term_mean(network: Network, form: LayerForm, rows: Floats) -> float:
    if not function_of(network).computation.has_mean():
        return 0.0
    return (
        float(np.abs(function_of(network).by_term().mean(rows).value).max())
        * network.norm
        / form.term_norm
    )


def _graph_sum(cones: LightCones) -> float:
    """T = Σ_i [½|P_i|² + Σ_(j∈P_i) (|P_j∖P_i| + |P_i∪P_j|)]."""
    graph = cones.graph.astype(float)
    return float(
        3.5 * np.square(graph.sum(axis=1)).sum() - 2 * (graph @ graph).multiply(graph).sum()
    )
