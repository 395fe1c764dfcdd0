"""A diagram of a circuit, on a Matplotlib axis."""

from typing import TYPE_CHECKING, Any

import numpy as np

from wideqnn._arrays import owners_of
from wideqnn._circuit.frozen import FrozenCircuit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_QUBITS = 32
MOST_COLUMNS = 60
_COLOURS = {"weights": "#f4b183", "inputs": "#9dc3e6", "fixed": "#e7e6e6", "noise": "#ffffff"}
_CONTROLS = {"ccx": 2, "ccz": 2, "c3sx": 3, "cswap": 1} | dict.fromkeys(
    "cx cy cz ch cs csdg csx crx cry crz cp cu cu1 cu3".split(), 1
)
_SHORT_NAMES = {"prepare_state": "|ψ⟩", "unitary": "U", "controlled_unitary": "CU"}


def axis_or_current(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.gca()


def draw_circuit(ax: "Axes", circuit: FrozenCircuit) -> None:
    """Only the first qubits and columns are drawn."""
    shown = min(circuit.num_qubits, MOST_QUBITS)
    starts = circuit.qubit_starts().tolist()
    free_from = [0] * shown  # for each qubit, the first column that no gate crosses
    placed = []
    for index, role in enumerate(_roles(circuit)):
        qubits = circuit.qubits[starts[index] : starts[index + 1]].tolist()
        if not qubits or min(qubits) >= shown:
            continue
        crossed = slice(min(qubits), max(qubits) + 1)
        column = max(free_from[crossed])
        free_from[crossed] = [column + 1] * len(free_from[crossed])
        if column < MOST_COLUMNS:
            placed.append((circuit.definitions[circuit.gates[index]], qubits, column, role))
    columns = max(min(max(free_from, default=0), MOST_COLUMNS), 1)
    box = ax.get_window_extent().transformed(ax.figure.dpi_scale_trans.inverted())
    size = min(9, 72 * box.width / (3.4 * (columns + 1)), 72 * box.height / (2.2 * (shown + 1)))
    ax.hlines(range(shown), -0.7, columns - 0.3, color="black", linewidth=0.6, zorder=0)
    for gate, qubits, column, role in placed:
        _draw_gate(ax, gate, qubits, column, _COLOURS[role], size)
    ax.set(xlim=(-0.8, columns - 0.2), ylim=(shown - 0.4, -0.6), xticks=[])
    ax.set_yticks(range(shown), [f"q{qubit}" for qubit in range(shown)], fontsize=size)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    _draw_legend(ax, {role for *_, role in placed})
    if shown < circuit.num_qubits or max(free_from, default=0) > columns:
        ax.set_title(
            f"The first {shown} of {circuit.num_qubits:,} qubits, and {len(placed):,} of "
            f"{len(circuit.gates):,} gates",
            fontsize=9,
        )


def _roles(circuit: FrozenCircuit) -> list[str]:
    """For each gate, its key in _COLOURS. One that reads both weights and inputs counts as trained."""
    levels = [2] * circuit.num_weights + [1] * circuit.num_inputs + [0] * (len(circuit.nodes) + 1)
    operands = (circuit.nodes[side]["node"].tolist() for side in ("left", "right"))
    first = circuit.num_weights + circuit.num_inputs
    for node, (left, right) in enumerate(zip(*operands, strict=True), start=first):
        levels[node] = max(levels[left], levels[right])
    of_gates = np.zeros(len(circuit.gates), int)
    of_parameters = np.array(levels)[circuit.parameters["node"]]
    np.maximum.at(of_gates, owners_of(circuit.parameter_starts()), of_parameters)
    of_gates[np.array([gate.is_channel for gate in circuit.definitions], bool)[circuit.gates]] = 3
    return [("fixed", "inputs", "weights", "noise")[level] for level in of_gates.tolist()]


def _draw_gate(
    ax: "Axes", gate: Any, qubits: list[int], column: int, colour: str, size: float
) -> None:
    ax.vlines(column, min(qubits), max(qubits), color="black", linewidth=0.8, zorder=1)
    controls = len(qubits) if gate.name in ("cz", "ccz") else _CONTROLS.get(gate.name, 0)
    ax.plot([column] * controls, qubits[:controls], "o", color="black", markersize=size / 2)
    name = gate.name.removeprefix("c3").removeprefix("c" * controls) if controls else gate.name
    name = "R" + gate.detail if gate.name == "pauli_rotation" else name
    label = "~" if gate.is_channel else _SHORT_NAMES.get(name, name.upper()[:4])
    frame = {"boxstyle": "round,pad=0.25", "facecolor": colour, "linewidth": 0.6}
    for qubit in qubits[controls:]:
        if qubit < MOST_QUBITS:
            ax.text(column, qubit, label, ha="center", va="center", fontsize=size, bbox=frame)


def _draw_legend(ax: "Axes", roles: set[str]) -> None:
    from matplotlib.patches import Patch

    handles = [
        Patch(facecolor=colour, edgecolor="black", linewidth=0.6, label=role)
        for role, colour in _COLOURS.items()
        if role in roles
    ]
    if handles:
        ax.legend(
            handles=handles,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            ncols=4,
            fontsize=8,
            frameon=False,
        )
