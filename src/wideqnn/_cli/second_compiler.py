"""A second process that compiles the back end's loops, while a first command compiles the planner's.

Numba compiles on one core, and a command needs all of the planner before it reaches the back end. So
this process does without the planner, and runs a graph that is written out here. It passes on its
work through Numba's disk cache.
"""

import atexit
import subprocess
import sys
from functools import cache

import numpy as np

from wideqnn._backends.cpu.backend import CPU_BACKEND
from wideqnn._backends.threads import get_threads
from wideqnn._budget import Budget
from wideqnn._circuit.circuit import Circuit, freeze
from wideqnn._circuit.observables import read_observables
from wideqnn._compile.engine import SLOT
from wideqnn._compile.factors import Source
from wideqnn._compile.grid import plan_grid
from wideqnn._compile.pauli.graph import NODE, Graph
from wideqnn._compile.pauli.tensors import COS
from wideqnn._compile.planner import Group
from wideqnn._compile.program import make_program
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.grid import KernelGrid


@cache
def start() -> None:
    """Nothing depends on the process: whatever it has not cached, the command compiles itself."""
    if get_threads() > 1:
        command = [sys.executable, "-P", "-m", __name__]
        quiet = subprocess.DEVNULL
        atexit.register(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet).kill)


def run_a_cosine(X: np.ndarray) -> list[np.ndarray]:
    """cos x, as the values of a network and as its kernel, in the order that commands need them."""
    circuit = Circuit(1, inputs=1)
    circuit.ry(circuit.inputs[0], 0)
    program = make_program(freeze(circuit), read_observables("Z0", 1))
    nodes = np.array([(0, 0, 0, -1, 1, False), (COS, 0, 0, -1, 1, False)], NODE)
    slots = np.array([(0, 0, 0, Source.INPUT)], SLOT)
    graph = Graph(nodes, np.array([1, 2]), slots, 0, 1, 1, "by hand")
    first = np.zeros(1, int)
    groups = [Group(graph, 1.0, first, first[None], first + 1, 1, 1)]
    values = Evaluator(program, groups, 1, Budget()).values(np.empty((1, 0)), X)
    grid = KernelGrid(plan_grid(program, groups), program.factors, CPU_BACKEND)
    return [values, grid.run(X, None, 1.0)[0]]


if __name__ == "__main__":
    run_a_cosine(np.zeros((1, 1)))
