"""quimb's side of trees.py. It runs in quimb's environment, and prints one line of JSON."""

import json
import math
import sys
import time
from functools import reduce

import cotengra
import numpy as np
import quimb as qu
import quimb.tensor as qtn

from benchmarks.compile.trees_cases import VARIED, W10, angles
from benchmarks.helpers.timing import timed

MOST_PRODUCTS = 10.3  # as a power of ten. More take many seconds, and are not tried
MOST_INDICES = 27


def cone(gates, term):
    """The gates that do not commute with the evolved term, for circuits whose couplings are diagonal."""
    reached = set(term)
    moved = {qubit for qubit, letter in term.items() if letter != "Z"}
    kept = []
    for letters, qubits, weight in reversed(gates.gates):
        is_diagonal = letters in ("Z", "ZZ", "CZ")
        if (moved if is_diagonal else reached) & set(qubits):
            kept.append((letters, qubits, weight))
            reached |= set(qubits)
            moved |= set() if is_diagonal else set(qubits)
    return kept[::-1]


def tuned_network(gates, term):
    """A function from angles to the cone's network, as an expert would write it for a term of Zs.

    Runs of one-qubit gates are multiplied together, and diagonal gates share their qubits' indices.
    """
    import jax.numpy as jnp

    runs = []  # Each has a qubit, its place on that qubit, and its gates.
    couplings = []
    latest = {}
    waiting = {}

    def index_of(qubit):
        if qubit in waiting:
            latest[qubit] = latest.get(qubit, -1) + 1
            runs.append((qubit, latest[qubit], waiting.pop(qubit)))
        return qubit, latest[qubit]

    for letters, qubits, weight in cone(gates, term):
        if len(qubits) == 1:
            waiting.setdefault(qubits[0], []).append((letters, weight))
        else:
            couplings.append((list(map(index_of, qubits)), weight))
    for qubit in list(waiting):
        index_of(qubit)

    longest = max(len(run) for *_, run in runs)
    padded = [run + [("I", 0)] * (longest - len(run)) for *_, run in runs]
    axes = np.array([[qu.pauli(letter) for letter, _ in run] for run in padded])
    weights = np.array([[weight for _, weight in run] for run in padded])
    signs = np.array([[1, -1], [-1, 1]])

    def name(side, qubit, place):
        return f"{'top' if place == latest[qubit] else side}{qubit},{place}"

    def build(theta):
        halves = theta[weights][..., None, None] / 2
        turns = jnp.cos(halves) * np.eye(2) - 1j * jnp.sin(halves) * axes
        matrices = reduce(lambda early, late: late @ early, turns.swapaxes(0, 1))
        phases = jnp.exp(-0.5j * theta[:, None, None] * signs)
        kets = [
            (matrix, [(qubit, place), (qubit, place - 1)])
            if place
            else (matrix[:, 0], [(qubit, 0)])
            for (qubit, place, _), matrix in zip(runs, matrices, strict=True)
        ]
        controlled_z = jnp.array([[1, 1], [1, -1]], complex)
        kets += [(controlled_z if k is None else phases[k], ends) for ends, k in couplings]
        tensors = [
            qtn.Tensor(data.conj() if side == "bra" else data, [name(side, *end) for end in ends])
            for data, ends in kets
            for side in ("ket", "bra")
        ]
        pauli_z = jnp.array([1, -1], complex)
        tensors += [qtn.Tensor(pauli_z, [name("top", qubit, latest[qubit])]) for qubit in term]
        return qtn.TensorNetwork(tensors)

    return build


def tuned(name, batching):
    """Values and gradients by JAX, along the best tree of cotengra's own search."""
    import jax

    jax.config.update("jax_enable_x64", True)
    gates, term = W10[name]()
    theta = angles(gates)
    start = time.perf_counter()
    build = tuned_network(gates, term)
    search = cotengra.HyperOptimizer(
        minimize="combo", max_repeats=16, reconf_opts={}, parallel=False, optlib="random"
    )
    tree = build(theta[0]).contraction_tree(search, output_inds=())
    both = jax.value_and_grad(lambda one: build(one).contract(optimize=tree, output_inds=()).real)
    call = jax.jit(jax.vmap(both) if batching == "vmap" else lambda many: jax.lax.map(both, many))
    planning = time.perf_counter() - start
    results, first, seconds = timed(lambda: jax.block_until_ready(call(theta)))
    return {
        "values": results[0].tolist(),
        "gradients": results[1].tolist(),
        "first": planning + first,
        "seconds": seconds,
        "products": tree.total_flops(),
    }


def plain(name):
    """One value from quimb's `Circuit`. The time is the contraction's alone, without the search."""
    gates, term = VARIED[name]()
    theta = angles(gates)[0]
    circuit = qtn.Circuit(gates.qubits)
    for letters, qubits, weight in gates.gates:
        if weight is None:
            circuit.apply_gate(letters, *qubits)
        elif len(qubits) <= 2 and len(set(letters)) == 1:
            circuit.apply_gate("R" + letters, theta[weight], *qubits)
        else:
            axis = qu.kron(*map(qu.pauli, letters))
            circuit.apply_gate_raw(qu.expm(-0.5j * theta[weight] * axis), qubits)
    ket = circuit.get_psi_reverse_lightcone(list(term))
    bra = ket.conj()
    for qubit, letter in term.items():
        ket.gate_(qu.pauli(letter), qubit, contract=True)
    network = ket & bra.mangle_inner_()
    network.full_simplify_("ADCRS", output_inds=(), equalize_norms=True)
    tree = network.contraction_tree("random-greedy-128", output_inds=())
    products = math.log10(max(tree.total_flops(), 1))
    if products > MOST_PRODUCTS or tree.max_size() > 2**MOST_INDICES:
        return {"products": products}
    start = time.process_time()
    value = network.contract(all, optimize=tree, output_inds=())
    return {"products": products, "seconds": time.process_time() - start, "value": np.real(value)}


if __name__ == "__main__":
    _, chosen, batching = sys.argv
    print(json.dumps(tuned(chosen, batching) if chosen in W10 else plain(chosen)))
