"""Circuits, gradient variances and loss bands, drawn on a given axis."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._diagnosis.gradients import are_dead
from wideqnn._errors import InputError
from wideqnn._forecast.forecast import Forecast
from wideqnn._models.light_cones import weights_of_gates
from wideqnn._models.model import function_of
from wideqnn._models.network import Network

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REAL_COLOUR = "#d1600f"
FORECAST_COLOUR = "#1f66b0"
_PALE = "#c3c7cc"
_MOST_QUBITS = 24  # of a circuit diagram
_MOST_COLUMNS = 48
_MOST_NAMES = 20  # along an axis


def draw_cone(ax: "Axes", circuit: FrozenCircuit, measured: list[int]) -> None:
    """The last gates on the qubits around the measured ones, with their light cone in colour."""
    qubits = circuit.qubits.tolist()
    starts = circuit.qubit_starts().tolist()
    wires = [qubits[starts[gate] : starts[gate + 1]] for gate in range(len(circuit.gates))]
    reached = dict.fromkeys(measured)  # It keeps the order, so the nearest qubits are shown.
    inside = set()
    for gate in reversed(range(len(wires))):
        if any(qubit in reached for qubit in wires[gate]):
            reached |= dict.fromkeys(wires[gate])
            inside.add(gate)
    neighbours = [qubit + side for qubit in reached for side in (-1, 1)]
    neighbours = [qubit for qubit in neighbours if 0 <= qubit < circuit.num_qubits]
    shown = sorted(list(dict.fromkeys([*reached, *neighbours]))[:_MOST_QUBITS])
    row_of = {qubit: row for row, qubit in enumerate(shown)}
    depth = np.zeros(len(shown), int)
    has_weight = np.diff(weights_of_gates(circuit, len(wires)).indptr) > 0
    for gate in reversed(range(len(wires))):
        if not (rows := [row_of[qubit] for qubit in wires[gate] if qubit in row_of]):
            continue
        span = slice(min(rows), max(rows) + 1)
        column = depth[span].max() + 1
        depth[span] = column
        if column <= _MOST_COLUMNS:
            colour = REAL_COLOUR if has_weight[gate] else FORECAST_COLOUR
            colour = colour if gate in inside else _PALE
            marker, size = ("s", 6) if len(wires[gate]) == 1 else ("o", 4)
            ax.plot([-column] * len(rows), rows, marker=marker, color=colour, markersize=size)
    left = -min(depth.max(), _MOST_COLUMNS) - 1
    ax.hlines(range(len(shown)), left, 0, color=_PALE, linewidth=0.6, zorder=0)
    ends = [row_of[qubit] for qubit in measured if qubit in row_of]
    ax.plot([0] * len(ends), ends, "k<", label="measured")
    ax.plot([], [], "s", color=REAL_COLOUR, label="trained gate")
    ax.plot([], [], "s", color=FORECAST_COLOUR, label="input or fixed gate")
    ax.set(xticks=[], yticks=range(len(shown)), yticklabels=shown, ylabel="qubit")
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.tick_params(labelsize=8)
    ax.legend(ncols=3, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False)


def draw_variances(ax: "Axes", network: Network, variances: Floats) -> None:
    from matplotlib.colors import LogNorm
    from matplotlib.ticker import MaxNLocator

    layers, qubits = _layers_and_qubits(function_of(network).circuit)
    alive = (layers >= 0) & ~are_dead(variances)
    if not alive.any():
        raise InputError("No weight has a gradient on these rows, so there is nothing to draw.")
    image = np.full((layers.max() + 1, network.num_qubits), np.nan)
    image[layers[alive], qubits[alive]] = variances[alive]
    scale = LogNorm(min(variances[alive].min(), variances.max() / 10), variances.max())
    drawn = ax.imshow(image, norm=scale, aspect="auto", origin="lower", interpolation="nearest")
    ax.figure.colorbar(drawn, ax=ax, label="variance of the gradient")
    ax.set(xlabel="qubit", ylabel="layer of weights")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))


def _layers_and_qubits(circuit: FrozenCircuit) -> tuple[Ints, Ints]:
    """For each weight, how many came before it on the qubit of its first gate, and that qubit."""
    uses = weights_of_gates(circuit, len(circuit.gates)).tocsc().sorted_indices()
    qubit_of_gate = circuit.qubits[circuit.qubit_starts()[:-1]]
    used = np.flatnonzero(np.diff(uses.indptr))
    gates = uses.indices[uses.indptr[used]]
    order = np.lexsort((gates, qubit_of_gate[gates]))
    sorted_qubits = qubit_of_gate[gates][order]
    layers, qubits = np.full((2, circuit.num_weights), -1)
    layers[used[order]] = np.arange(len(order)) - np.searchsorted(sorted_qubits, sorted_qubits)
    qubits[used[order]] = sorted_qubits
    return layers, qubits


def mark_classes(ax: "Axes", classes: Ints, names: Sequence[str]) -> None:
    """On the image of a matrix whose rows are sorted by class, rule off each class and name it."""
    present, counts = np.unique(classes, return_counts=True)
    ends = np.cumsum(counts) - 0.5
    for end in ends[:-1]:
        ax.axhline(end, color="white", linewidth=1.2)
        ax.axvline(end, color="white", linewidth=1.2)
    # The name of a rare class would run into its neighbours'.
    has_room = counts >= len(classes) / _MOST_NAMES
    middles = (ends - counts / 2)[has_room]
    shown = [names[index] for index in present[has_room]]
    ax.set_yticks(middles, shown, parse_math=False)
    ax.set_xticks(middles, shown, parse_math=False)
    if max(map(len, shown), default=0) > 2:
        ax.tick_params("x", labelrotation=45 if len(shown) <= 4 else 90)


def draw_loss_band(ax: "Axes", forecast: Forecast, times: Floats) -> None:
    """The forecast training loss, within one standard deviation."""
    mean = forecast.loss(times)
    std = forecast.loss_std(times)
    low = np.maximum(mean - std, mean / 10)
    ax.fill_between(times, low, mean + std, color=FORECAST_COLOUR, alpha=0.2, linewidth=0)
    ax.loglog(times, mean, color=FORECAST_COLOUR, label="forecast")
