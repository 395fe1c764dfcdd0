"""The workloads' data and connectivity, shared by wideqnn and its peers."""

from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    description: str
    peers: tuple[str, ...]  # the fastest first
    must_reach: float  # the peer's time over ours
    aim: float


_BOTH = ("tensorcircuit", "quimb")
WORKLOADS = {
    "W1": Workload("chain(1000, 4): values and Jacobian, 64 inputs", _BOTH, 150, 300),
    "W2": Workload("chain(100, 8): values and Jacobian, 16 inputs", _BOTH[::-1], 55, 100),
    "W3": Workload("grid(16, 16, 4): values and Jacobian, 16 inputs", _BOTH, 70, 150),
    "W4": Workload(
        "AngleEmbedding, StronglyEntanglingLayers, 10 qubits × 5: loss and gradient, 256 inputs",
        _BOTH,
        4,
        10,
    ),
    "W5": Workload(
        "zz_feature_map, efficient_su2(18, full): values and Jacobian, 4 inputs", _BOTH, 20, 40
    ),
    "W6": Workload(
        "z_feature_map, efficient_su2(100, linear): values and Jacobian, 16 inputs", _BOTH, 60, 120
    ),
    "W7": Workload(
        "256 experts of 5 qubits, projector: loss and gradient, 128 inputs",
        ("pennylane", "tensorcircuit"),
        4,
        10,
    ),
    "W8": Workload(
        "as W4, 18 qubits × 6: values and Jacobian, 4 inputs", ("pennylane", "qulacs"), 10, 20
    ),
}


def data(w):
    """theta, x, then (W4, W7) labels and (W7) mixture weights."""
    theta, x = {
        1: (4000, (64, 8)),
        2: (800, (16, 8)),
        3: (1024, (16, 8)),
        4: (150, (256, 10)),
        5: (144, (4, 18)),
        6: (800, (16, 100)),
        7: ((256, 30), (128, 5)),
        8: (324, (4, 18)),
    }[w]
    u = np.random.default_rng(w).uniform
    return (u(0, np.pi, theta), u(-1, 1, x), u(-1, 1, x[0]), u(-1, 1, 256))[
        : {4: 3, 7: 4}.get(w, 2)
    ]


def chain(m, depth):
    return [[(q, (q + 1) % m) for q in range(level % 2, m, 2)] for level in range(depth)]


def grid(r, c, depth):
    return [
        [
            (i * c + j, (i + 1) % r * c + j if level % 2 else i * c + (j + 1) % c)
            for i in range(r)
            for j in range(c)
            if (i if level % 2 else j) % 2 == level % 4 // 2
        ]
        for level in range(depth)
    ]
