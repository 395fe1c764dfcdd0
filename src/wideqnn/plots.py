"""Plots. Each draws on a Matplotlib axis, by default the current one, and returns it."""

from typing import Any

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._diagnosis.gradients import are_dead, weight_variances
from wideqnn._errors import InputError
from wideqnn._forecast.forecast import Forecast
from wideqnn._models.light_cones import weights_of_gates
from wideqnn._models.network import Network

__all__ = ["gradient_variance", "kernel", "learning_curves", "light_cone", "spectrum", "validation"]

_MOST_QUBITS, _MOST_COLUMNS = 24, 48  # of a circuit diagram
_REAL, _FORECAST, _PALE = "#d1600f", "#1f66b0", "#c3c7cc"


def _axis(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.gca()


def _wires(circuit: FrozenCircuit) -> list[list[int]]:
    qubits, starts = circuit.qubits.tolist(), circuit.qubit_starts().tolist()
    return [qubits[starts[gate] : starts[gate + 1]] for gate in range(len(circuit.gates))]


def light_cone(network: Network, term: int | None = None, ax: Any = None) -> Any:
    """The last gates on the qubits around one term, with its light cone in colour."""
    network = getattr(network, "network", network)
    ax, circuit, terms = _axis(ax), network._core.circuit, network._core.observables.terms()
    measured, wires = terms[len(terms) // 2 if term is None else term].qubits, _wires(circuit)
    reached, inside = dict.fromkeys(measured), set()
    for gate in reversed(range(len(wires))):
        if any(qubit in reached for qubit in wires[gate]):
            reached |= dict.fromkeys(wires[gate])
            inside.add(gate)
    beside = [
        own for qubit in reached for own in (qubit - 1, qubit + 1) if 0 <= own < circuit.num_qubits
    ]
    shown = sorted(list(dict.fromkeys([*reached, *beside]))[:_MOST_QUBITS])
    row_of, depth = {qubit: row for row, qubit in enumerate(shown)}, np.zeros(len(shown), int)
    weighted = np.diff(weights_of_gates(circuit, len(wires)).indptr) > 0
    for gate in reversed(range(len(wires))):
        if not (rows := [row_of[qubit] for qubit in wires[gate] if qubit in row_of]):
            continue
        span = slice(min(rows), max(rows) + 1)
        depth[span] = column = depth[span].max() + 1
        if column <= _MOST_COLUMNS:
            colour = (_REAL if weighted[gate] else _FORECAST) if gate in inside else _PALE
            marker = "s" if len(wires[gate]) == 1 else "o"
            ax.plot(
                [-column] * len(rows),
                rows,
                marker=marker,
                color=colour,
                markersize=6 if marker == "s" else 4,
            )
    ax.hlines(
        range(len(shown)),
        -min(depth.max(), _MOST_COLUMNS) - 1,
        0,
        color=_PALE,
        linewidth=0.6,
        zorder=0,
    )
    ends = [row_of[qubit] for qubit in measured if qubit in row_of]
    ax.plot([0] * len(ends), ends, "k<", label="measured")
    ax.plot([], [], "s", color=_REAL, label="weight")
    ax.plot([], [], "s", color=_FORECAST, label="data or fixed")
    ax.set(
        xticks=[],
        yticks=range(len(shown)),
        yticklabels=shown,
        ylabel="qubit",
        ylim=(len(shown) - 0.5, -0.5),
    )
    ax.tick_params(labelsize=8)
    ax.legend(ncols=3, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False)
    return ax


def kernel(matrix: Any, labels: Any = None, ax: Any = None) -> Any:
    """A square kernel as an image, its rows sorted by `labels`."""
    ax, matrix = _axis(ax), np.asarray(matrix)
    if matrix.shape != matrix.shape[:1] * 2 or not matrix.ndim:
        raise InputError(
            f"This needs one square kernel, such as k.ntk, not the shape {matrix.shape}."
        )
    order = np.arange(len(matrix)) if labels is None else np.argsort(labels, kind="stable")
    ax.figure.colorbar(ax.imshow(matrix[np.ix_(order, order)], cmap="viridis"), ax=ax)
    ax.set(xlabel="row" if labels is None else "row, sorted by label")
    return ax


def spectrum(forecast: Forecast, ax: Any = None) -> Any:
    """The NTK's eigenvalues. Those above 1 / best_time have been learned by then."""
    ax, values = _axis(ax), forecast.eigenvalues[::-1]
    values = values[values > 1e-13 * values[0]]
    ax.loglog(np.arange(1, len(values) + 1), values, color=_FORECAST)
    ax.axhline(
        1 / forecast.best_time, color=_REAL, linestyle="--", label="learned by the stopping time"
    )
    ax.set(xlabel="rank", ylabel="eigenvalue")
    ax.legend(fontsize=8)
    return ax


def validation(forecast: Forecast, ax: Any = None) -> Any:
    """One network's cross-validated squared error against the training time."""
    ax, (times, errors) = _axis(ax), forecast.validation
    shown = (times < 1e3 * forecast.best_time) & (errors < 1.5 * errors[0])
    ax.loglog(times[shown], errors[shown], color=_FORECAST)
    ax.axvline(forecast.best_time, color=_REAL, linestyle="--", label="stopping time")
    ax.set(xlabel="time η·t", ylabel="held-out squared error")
    ax.legend(fontsize=8)
    return ax


def _places(circuit: FrozenCircuit) -> tuple[Ints, Ints]:
    """Each weight's layer and qubit: its first gate, and how many weights came before on that qubit."""
    uses, qubits = (
        weights_of_gates(circuit, len(circuit.gates)).tocsc().sorted_indices(),
        circuit.qubits[circuit.qubit_starts()[:-1]],
    )
    used = np.flatnonzero(np.diff(uses.indptr))
    gates = uses.indices[uses.indptr[used]]
    order = np.lexsort((gates, qubits[gates]))
    sorted_qubits = qubits[gates][order]
    layers, places = np.full((2, circuit.num_weights), -1)
    layers[used[order]], places[used[order]] = (
        np.arange(len(order)) - np.searchsorted(sorted_qubits, sorted_qubits),
        sorted_qubits,
    )
    return layers, places


def gradient_variance(network: Network, X: Any = None, ax: Any = None) -> Any:
    """Each weight's gradient variance by layer and qubit, on a logarithmic scale. Dead ones are blank."""
    from matplotlib.colors import LogNorm
    from matplotlib.ticker import MaxNLocator

    ax, variances = _axis(ax), weight_variances(network, network._inputs(X))
    layers, qubits = _places(network._core.circuit)
    alive = (layers >= 0) & ~are_dead(variances)
    image = np.full((layers.max() + 1, network.num_qubits), np.nan)
    image[layers[alive], qubits[alive]] = variances[alive]
    scale = LogNorm(min(variances[alive].min(), variances.max() / 10), variances.max())
    ax.figure.colorbar(
        ax.imshow(image, norm=scale, aspect="auto", origin="lower", interpolation="nearest"), ax=ax
    )
    ax.set(xlabel="qubit", ylabel="layer of weights")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def learning_curves(forecast: Forecast, run: Any = None, ax: Any = None) -> Any:
    """The forecast training loss within one standard deviation, and a real run's beside it."""
    ax = _axis(ax)
    times = (
        np.geomspace(forecast.max_learning_rate / 20, 10 * forecast.best_time, 60)
        if run is None
        else run.times[1:]
    )
    mean, std = forecast.loss(times), forecast.loss_std(times)
    ax.fill_between(
        times,
        np.maximum(mean - std, mean / 10),
        mean + std,
        color=_FORECAST,
        alpha=0.2,
        linewidth=0,
    )
    ax.loglog(times, mean, color=_FORECAST, label="forecast")
    if run is not None:
        losses = np.atleast_2d(run.loss)[:, 1:]
        ax.fill_between(
            times, losses.min(axis=0), losses.max(axis=0), color=_REAL, alpha=0.2, linewidth=0
        )
        ax.loglog(
            times,
            losses.mean(axis=0),
            color=_REAL,
            linestyle="--",
            label=f"real: mean and range of {len(losses)}",
        )
    ax.set(xlabel="time η·t", ylabel="training loss")
    ax.legend(fontsize=8)
    return ax
