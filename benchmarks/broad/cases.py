"""The broad benchmark's circuits and work, in a form that every tool can read.

A gate is (name, wires, source, index): its angle is theta[index] for the source "t", x[index] for "e",
or the index itself for None. An output is a list of Z strings, given by their wires, to be summed.
"""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    qubits: int
    gates: list
    rows: int
    work: str = "gradient"
    interface: str = "library"
    outputs: list | None = None  # by default one, the sum of every Z
    members: int = 1
    blocks: int = 1  # that differ only in their angles, so that a peer can loop over them

    @property
    def observables(self):
        return self.outputs or [[(qubit,) for qubit in range(self.qubits)]]

    def count(self, source):
        return max(index for _, _, own, index in self.gates if own == source) + 1

    def data(self):
        """theta (members, P), X and y (rows, outputs)."""
        rng = np.random.default_rng(self.qubits)
        theta = rng.uniform(0, 2 * np.pi, (self.members, self.count("t")))
        X = rng.uniform(-1, 1, (self.rows, self.count("e")))
        return theta, X, rng.uniform(-1, 1, (self.rows, len(self.observables)))


STEPS, RATE, SHOTS, DRAWS = 200, 1e-3, 1000, 4096


def circuit(
    qubits, layers, features, edges, reupload=False, entangler="cx", noise=0.0, shared=False
):
    """`edges(layer)` gives the pairs to join. An entangler that is a rotation has its own weight."""
    gates, weights = [], iter(range(10**9))
    for layer in range(layers):
        if reupload or not layer:
            gates += [("rx", (q,), "e", (layer * qubits + q) % features) for q in range(qubits)]
        for axis in ("ry", "rz"):
            common = next(weights) if shared else None
            gates += [(axis, (q,), "t", common if shared else next(weights)) for q in range(qubits)]
        for number, pair in enumerate(edges(layer)):
            if entangler == "rotations":
                gates.append(
                    (("rxx", "ryy", "rzz")[(layer + number) % 3], pair, "t", next(weights))
                )
            else:
                gates.append((entangler, pair, None, None))
        gates += [("depolarize", (q,), None, noise) for q in range(qubits) if noise]
    return gates


def ring(qubits, layers, features=None, **options):
    pairs = [(q, (q + 1) % qubits) for q in range(qubits if qubits > 2 else qubits - 1)]
    return qubits, circuit(qubits, layers, features or qubits, lambda _: pairs, **options)


def matchings(qubits, layers, features, colours):
    """Each layer joins the next of some sets of disjoint pairs by CZ."""
    return qubits, circuit(
        qubits, layers, features, lambda layer: colours[layer % len(colours)], True, "cz"
    )


def heavy_hex(lines=7, length=15):
    """Lines of qubits, with a bridge between neighbouring ones at every fourth place."""
    colours, bridge = [[], [], []], lines * length
    for line, place in np.ndindex(lines, length):
        qubit = line * length + place
        if place + 1 < length:
            colours[place % 2].append((qubit, qubit + 1))
        if line + 1 < lines and place % 4 == 2 * (line % 2):
            colours[2].append((qubit, bridge))
            colours[0].append((bridge, qubit + length))
            bridge += 1
    return bridge, colours


def random_graph(qubits):
    rng = np.random.default_rng(3)
    return [list(map(tuple, rng.permutation(qubits).reshape(-1, 2).tolist())) for _ in range(3)]


_HEX, _BRICKS = heavy_hex(), [[(q, (q + 1) % 1000) for q in range(k, 1000, 2)] for k in (0, 1)]
_EACH_Z = [[(a,)] for a in range(10)]
_EACH_PAIR = [[(a, b)] for a in range(10) for b in range(a)]

CASES = {
    "2 qubits, 16,000 rows": Case(*ring(2, 3), 16_000),
    "4 qubits, 16,000 rows": Case(*ring(4, 3), 16_000),
    "6 qubits, 16,000 rows": Case(*ring(6, 3), 16_000),
    "6 qubits, 16,000 values": Case(*ring(6, 3), 16_000, "values"),
    "one value, 8 qubits": Case(*ring(8, 4), 1, "values"),
    "one input, 12 qubits": Case(*ring(12, 4), 1),
    "one input, 20 qubits": Case(*ring(20, 5), 1),
    "tiny step": Case(*ring(2, 2), 8),
    "tiny step, PyTorch": Case(*ring(2, 2), 8, interface="torch"),
    "tiny step, JAX": Case(*ring(2, 2), 8, interface="jax"),
    "8 qubits, PyTorch": Case(*ring(8, 4), 128, interface="torch"),
    "8 qubits, JAX": Case(*ring(8, 4), 128, interface="jax"),
    "training 4 qubits": Case(*ring(4, 3), 64, "training"),
    "estimator, 6 qubits": Case(*ring(6, 3), 300, "training", "estimator"),
    "ensemble of 256": Case(*ring(5, 4, reupload=True), 16, members=256),
    "heavy hex": Case(*matchings(_HEX[0], 4, 12, _HEX[1]), 32, "jacobian"),
    "random graph": Case(*matchings(120, 4, 12, random_graph(120)), 32, "jacobian"),
    "two-qubit rotations": Case(*ring(12, 3, entangler="rotations"), 64),
    "1,000 features, wide": Case(*matchings(1000, 3, 1000, _BRICKS), 64),
    "1,000 features, 8 qubits": Case(*ring(8, 125, 1000, reupload=True), 64, blocks=125),
    "10 observables": Case(*ring(10, 5), 64, outputs=_EACH_Z),
    "55 observables": Case(*ring(10, 5), 64, outputs=_EACH_Z + _EACH_PAIR),
    "55 observables, values": Case(*ring(10, 5), 64, "values", outputs=_EACH_Z + _EACH_PAIR),
    "re-uploading, 1 × 60": Case(*ring(1, 60, 3, reupload=True), 500),
    "re-uploading, 4 × 20": Case(*ring(4, 20, reupload=True), 500),
    "noise, 3 qubits": Case(*ring(3, 6, noise=0.02), 256),
    "noise, 6 qubits": Case(*ring(6, 5, noise=0.02), 32),
    "shots": Case(*ring(8, 4), 200, "shots"),
    "sampled kernels": Case(*ring(5, 3, shared=True), 60, "kernels"),
}
