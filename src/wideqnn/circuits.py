"""Ready-made circuits.

`brickwork`, `lattice` and `on_graph` share one layer. Every qubit gets the paper's gate exp(-iθG),
then a rotation by one feature about the same axis; then CZ joins the pairs of one matching. The
axis is Y in even layers and X in odd ones. With the sum of Z they meet assumptions A1 and A2 of
Melchor Hernandez et al., and their kernels depend on x - x′ alone.
"""

import math
import numbers
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, combinations, groupby
from typing import Any, Protocol, runtime_checkable

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._budget import Budget
from wideqnn._checks import whole_number
from wideqnn._circuit.arguments import MAX_SIZE, circuit_size, qubit_array
from wideqnn._circuit.circuit import Circuit, mark_periodic
from wideqnn._errors import InputError

__all__ = ["abedi", "brickwork", "iqp", "lattice", "on_graph", "thesis"]

_BYTES_PER_WEIGHT = 250  # at the peak of building, with the gates that come with a weight


@runtime_checkable
class _Graph(Protocol):
    """What `on_graph` reads of a NetworkX graph."""

    nodes: Iterable[int]

    def edges(self) -> Iterable[Sequence[int]]: ...


def brickwork(qubits: int, layers: int = 4, inputs: int = 1) -> Circuit:
    """Build a ring whose layers join even and odd neighbours in turn.

    Parameters
    ----------
    qubits : int
        The width. A ring of odd length is left open.
    layers : int, default 4
        The number of layers.
    inputs : int, default 1
        The number of features. They repeat along the qubits.

    Returns
    -------
    Circuit
        It has `qubits * layers` weights. Weight `l * qubits + q` acts on qubit q in layer l.

    Examples
    --------
    >>> import wideqnn as wq
    >>> wq.circuits.brickwork(100, layers=4, inputs=8)
    <Circuit: 100 qubits, 8 inputs, 400 weights, 1,000 gates>
    """
    qubits, layers, inputs = _sizes(qubits, layers, inputs)
    ring = np.arange(qubits)[None]
    circuit = _layered(ring[0], layers, inputs, [_pairs(ring, 0), _pairs(ring, 1)])
    return _periodic(circuit, "brickwork", layers, inputs)


def lattice(rows: int, columns: int, layers: int = 4, inputs: int = 1) -> Circuit:
    """Build a square lattice on a torus.

    Layers join horizontal pairs from even columns, vertical ones from even rows, then the odd
    ones of each.

    Parameters
    ----------
    rows, columns : int
        The sides. Qubit `r * columns + c` is at row r and column c. An odd side is left open.
    layers : int, default 4
        The number of layers.
    inputs : int, default 1
        The number of features. They repeat along the qubits.

    Returns
    -------
    Circuit
        It has `rows * columns * layers` weights.
    """
    rows = whole_number(rows, "rows", 1)
    columns = whole_number(columns, "columns", 1)
    qubits, layers, inputs = _sizes(rows * columns, layers, inputs)
    grid = np.arange(qubits).reshape(rows, columns)
    matchings = [_pairs(lines, parity) for parity in (0, 1) for lines in (grid, grid.T)]
    # Shifting each row's features keeps them periodic and lets a cone see many different ones.
    places = (np.arange(rows)[:, None] * (math.isqrt(inputs) + 1) + np.arange(columns)).ravel()
    circuit = _layered(places if columns >= inputs else grid.ravel(), layers, inputs, matchings)
    return _periodic(circuit, "lattice", layers, inputs)


def on_graph(
    edges: "Iterable[Sequence[int]] | _Graph",
    layers: int = 4,
    inputs: int = 1,
    *,
    qubits: int | None = None,
) -> Circuit:
    """Build a circuit on any coupling map.

    The edges are split into matchings, which the layers take in turn. So a graph of degree k
    needs k layers, or a few more, to use them all.

    Parameters
    ----------
    edges : iterable of pairs of int, qiskit.transpiler.CouplingMap or networkx.Graph
        The coupled qubits. Direction and repeats are ignored.
    layers : int, default 4
        The number of layers.
    inputs : int, default 1
        The number of features. They repeat along the qubits.
    qubits : int, optional
        The width. By default it is one more than the largest index.

    Returns
    -------
    Circuit
        It has `qubits * layers` weights.

    Examples
    --------
    >>> import wideqnn as wq
    >>> wq.circuits.on_graph([(0, 1), (0, 2), (0, 3)], layers=3)
    <Circuit: 4 qubits, 1 inputs, 12 weights, 27 gates>
    """
    if isinstance(edges, _Graph):
        qubits = qubits or max(edges.nodes, default=0) + 1
        edges = edges.edges()
    pairs = qubit_array([tuple(edge) for edge in edges], qubits or MAX_SIZE, "on_graph")
    if pairs.size and (pairs.shape[1:] != (2,) or (pairs[:, 0] == pairs[:, 1]).any()):
        raise InputError("Each edge must be a pair of two different qubits.")
    qubits, layers, inputs = _sizes(qubits or int(pairs.max(initial=0)) + 1, layers, inputs)
    return _layered(np.arange(qubits), layers, inputs, _matchings(pairs.reshape(-1, 2), qubits))


def abedi(qubits: int, layers: int = 2, inputs: int | None = None) -> Circuit:
    """Build the circuit of Abedi, Beigi and Taghavi (arXiv:2202.08232).

    It is RY(x_k) on each qubit, then in each layer RX(θ) on each qubit and a ring of CZ. Their
    model is `Network(circuit, norm=sqrt(qubits))`.

    Parameters
    ----------
    qubits : int
        The width.
    layers : int, default 2
        The number of layers.
    inputs : int, optional
        The number of features, by default one for each qubit. With fewer, qubit k reads feature k
        modulo `inputs`.

    Returns
    -------
    Circuit
        It has `qubits * layers` weights.
    """
    qubits, layers, count = _sizes(qubits, layers, qubits if inputs is None else inputs)
    if not 1 <= count <= qubits:
        raise InputError(
            f"abedi reads one feature on each qubit, so inputs must be 1 to {qubits}, not {count}."
        )
    circuit = Circuit(qubits, count, qubits * layers)
    each = np.arange(qubits)
    circuit.ry(circuit.inputs[each % count], each)
    left = each if qubits > 2 else each[:-1]
    for weights in circuit.weights.reshape(layers, qubits):
        circuit.rx(weights, each)
        circuit.cz(left, (left + 1) % qubits)
    return _periodic(circuit, "abedi", layers, count)


def thesis(qubits: int, layers: int = 3, inputs: int | None = None) -> Circuit:
    """Build the circuit of Cohen (2024), chapter 3.

    It is cos u|0⟩ + sin u|1⟩ on each qubit (3.3), then in each layer RZ and RY on each qubit and a
    ladder of CX.

    Parameters
    ----------
    qubits : int
        The width.
    layers : int, default 3
        The number of layers.
    inputs : int, optional
        By default u is the input, with one feature for each qubit. Given a number of features,
        u = Wx + b is a trainable linear layer, and the network needs an `init`.

    Returns
    -------
    Circuit
        It has `2 * qubits * layers` weights, followed by any W, of shape (qubits, inputs), and b.
    """
    qubits, layers, count = _sizes(qubits, layers, qubits if inputs is None else inputs)
    angles = 2 * qubits * layers
    each = np.arange(qubits)
    num_weights = angles + (inputs is not None) * qubits * (count + 1)
    _check_weights(num_weights)
    circuit = Circuit(qubits, count, num_weights)
    weights = circuit.weights
    u = circuit.inputs
    if inputs is not None:
        u = weights[angles:-qubits].reshape(qubits, count) @ u + weights[-qubits:]
    circuit.ry(2 * u, each)
    for layer in weights[:angles].reshape(layers, qubits, 2):
        circuit.rz(layer[:, 0], each)
        circuit.ry(layer[:, 1], each)
        circuit.cx(each[:-1], each[1:])
    return circuit


def iqp(qubits: int, generators: int | Iterable[Iterable[int]] = 2) -> Circuit:
    """Build an IQP circuit, the generative model of Recio-Armengol et al. (arXiv:2503.02934).

    Each gate is exp(iθ X…X) on one set of qubits, with a weight of its own. The gates commute.

    Parameters
    ----------
    qubits : int
        The width.
    generators : int or list of sets of qubits, default 2
        The sets, in the order of the weights. A number stands for every set of up to so many
        qubits, by size and then in the order of `itertools.combinations`.

    Returns
    -------
    Circuit
        It has no inputs, and one weight for each set.

    Examples
    --------
    >>> import wideqnn as wq
    >>> wq.circuits.iqp(100)
    <Circuit: 100 qubits, 0 inputs, 5,050 weights, 5,050 gates>
    >>> wq.circuits.iqp(3, [[0], [0, 1, 2]])
    <Circuit: 3 qubits, 0 inputs, 2 weights, 2 gates>
    """
    qubits = circuit_size(qubits, "qubits", 1)
    if isinstance(generators, numbers.Number):
        blocks = _every_set(qubits, whole_number(generators, "generators", 1))
    else:
        blocks = _listed_sets(qubits, generators)
    circuit = Circuit(qubits, 0, sum(map(len, blocks)))
    done = 0
    for sets in blocks:
        weights = circuit.weights[done : done + len(sets)]
        circuit.pauli_rotation(-2 * weights, "X" * sets.shape[1], sets)
        done += len(sets)
    return circuit


def _every_set(qubits: int, largest: int) -> list[Ints]:
    """For each size, an array (sets, size)."""
    sizes = range(1, min(largest, qubits) + 1)
    for count in accumulate(math.comb(qubits, size) for size in sizes):
        _check_weights(count)
    return [np.fromiter(combinations(range(qubits), size), (np.int64, (size,))) for size in sizes]


def _listed_sets(qubits: int, generators: Any) -> list[Ints]:
    """For each run of sets of one size, an array (sets, size)."""
    try:
        runs = [list(run) for _, run in groupby(map(tuple, generators), len)]
    except TypeError:
        runs = [[()]]
    blocks = [qubit_array(run, qubits, "iqp") for run in runs]
    if any(sets.ndim != 2 or not sets.size for sets in blocks):
        raise InputError(
            "generators must be a number, or a list of sets of one or more qubits, such as "
            f"[[0], [1], [0, 1]], not {generators!r:.80}."
        )
    return blocks


def _sizes(qubits: int, layers: int, inputs: int) -> tuple[int, int, int]:
    qubits = circuit_size(qubits, "qubits", 1)
    layers = whole_number(layers, "layers", 1)
    inputs = circuit_size(inputs, "inputs")
    _check_weights(qubits * layers + inputs)
    return qubits, layers, inputs


def _check_weights(count: int) -> None:
    circuit_size(count, "The number of weights and inputs")
    Budget().check_memory(count * _BYTES_PER_WEIGHT, "The circuit", "Use fewer qubits or layers")


def seamless_builder(name: str, layers: int, inputs: int) -> "partial[Circuit]":
    """What builds the periodic circuit of this name at a size that holds whole periods only."""
    size = _seamless_size(layers, inputs)
    return {
        "brickwork": partial(brickwork, size, layers, inputs),
        "abedi": partial(abedi, size, layers, inputs),
        "lattice": partial(lattice, size, size, layers, inputs),
    }[name]


def _periodic(circuit: Circuit, name: str, layers: int, inputs: int) -> Circuit:
    mark_periodic(circuit, seamless_builder(name, layers, inputs))
    return circuit


def _seamless_size(layers: int, inputs: int) -> int:
    """A length of whole periods, on which four steps in the dependency graph do not wrap around."""
    period = math.lcm(2, max(inputs, 1))
    return period * math.ceil((16 * layers + 2) / period)


def _pairs(lines: Ints, parity: int) -> Ints:
    """Neighbours along each row, from the columns of one parity."""
    length = lines.shape[1]
    first = np.arange(parity, length - length % 2, 2)
    return np.stack([lines[:, first].ravel(), lines[:, (first + 1) % length].ravel()], axis=1)


def _matchings(pairs: Ints, qubits: int) -> list[Ints]:
    """A greedy edge colouring."""
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    used = [0] * qubits
    colours = []
    for a, b in pairs.tolist():
        taken = used[a] | used[b]
        lowest_free = ~taken & (taken + 1)
        used[a] |= lowest_free
        used[b] |= lowest_free
        colours.append(lowest_free.bit_length() - 1)
    return [pairs[np.equal(colours, colour)] for colour in range(max(colours, default=0) + 1)]


def _layered(places: Ints, layers: int, inputs: int, matchings: Sequence[Ints]) -> Circuit:
    """`places` says where each qubit stands in the cycle of features."""
    qubits = len(places)
    circuit = Circuit(qubits, inputs, qubits * layers)
    each = np.arange(qubits)
    stride = max(qubits if qubits < inputs else -(-inputs // layers), 1)
    surplus = np.arange(qubits * layers, inputs)
    for layer, weights in enumerate(circuit.weights.reshape(layers, qubits)):
        _read_surplus(circuit, surplus[surplus // qubits % layers == layer])
        rotate = circuit.rx if layer % 2 else circuit.ry
        rotate(2 * weights, each)
        if inputs:
            rotate(circuit.inputs[(places + layer * stride) % inputs], each)
        circuit.cz(*matchings[layer % len(matchings)].T)
    return circuit


def _read_surplus(circuit: Circuit, features: Ints) -> None:
    """Read the features that find no weight to follow, ahead of a layer.

    Each is tilted out of the plane of the one before, so that no two add up to one angle, and
    shifted, so that none enters through an even function.
    """
    for start in range(0, len(features), circuit.num_qubits):
        chosen = features[start : start + circuit.num_qubits]
        qubits = chosen % circuit.num_qubits
        circuit.rx(1.0, qubits)
        circuit.rz(circuit.inputs[chosen] + 0.6, qubits)
        circuit.ry(1.0, qubits)
