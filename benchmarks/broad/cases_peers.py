"""Each case of the broad benchmark in the tools that a user would otherwise take.

They are compiled by JAX where they can be, and wide circuits are cut into light cones for them.
"""

import logging

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.broad.cases import DRAWS, RATE, SHOTS, STEPS

WIDEST = 24  # qubits simulated whole
_PENNYLANE = {"cx": "CNOT", "rxx": "IsingXX", "ryy": "IsingYY", "rzz": "IsingZZ"}


def _angles(source, index, theta, x):
    return [(theta if source == "t" else x)[..., index]] if source else []


def _is_noisy(case):
    return any(gate[0] == "depolarize" for gate in case.gates)


def _diagonals(case):
    """Each output as the diagonal of its matrix, with wire 0 the high bit."""
    index = np.arange(2**case.qubits)
    signs = [1.0 - 2 * (index >> (case.qubits - 1 - q) & 1) for q in range(case.qubits)]
    return np.array(
        [sum(np.prod([signs[q] for q in term], 0) for term in own) for own in case.observables]
    )


def _cones(case):
    """{a cone's case: the indices of theta and x for each qubit that has such a cone}."""
    shapes = {}
    for qubit in range(case.qubits):
        wire, gates, indices = {qubit: 0}, [], {"t": [], "e": []}
        for name, wires, source, index in reversed(case.gates):
            # CZs with nothing after them commute with Z.
            if any(q in wire for q in wires) and (gates or name != "cz"):
                own = tuple(wire.setdefault(q, len(wire)) for q in wires)
                gates.append((name, own if source else tuple(sorted(own)), source, None))
                if source:
                    gates[-1] = (*gates[-1][:3], len(indices[source]))
                    indices[source].append(index)
        cone = case._replace(qubits=len(wire), gates=tuple(gates[::-1]), outputs=(((0,),),))
        shapes.setdefault(cone, []).append((indices["t"], indices["e"]))
    return {
        cone: [np.array(own) for own in zip(*both, strict=True)] for cone, both in shapes.items()
    }


def _in_jax(case, build):
    """`build(case)` is the outputs as a function of theta and one input."""
    if case.qubits > WIDEST:
        cones = [(jax.vmap(build(cone)), *indices) for cone, indices in _cones(case).items()]

        def f(theta, x):
            return sum(own(theta[t], x[e]).sum(axis=0) for own, t, e in cones)
    else:
        f = build(case)
    values = jax.vmap(f, (None, 0))
    jacobian = jax.vmap(jax.jacrev(f), (None, 0))
    gradient = jax.grad(lambda theta, X, y: jnp.sum((values(theta, X) - y) ** 2) / 2)

    def training(theta, X, y):
        return jax.lax.fori_loop(0, STEPS, lambda _, own: own - RATE * gradient(own, X, y), theta)

    def kernels(theta, X, _):
        draws = jax.random.uniform(jax.random.key(0), (DRAWS, len(theta))) * 2 * np.pi
        both = jax.vmap(jax.value_and_grad(lambda *at: f(*at)[0]), (None, 0))
        found, slopes = jax.lax.map(lambda own: both(own, X), draws, batch_size=16)
        return jnp.einsum("sip,sjp->ij", slopes, slopes) / DRAWS, jnp.cov(found.T)

    work = {
        "values": lambda theta, X, _: values(theta, X),
        "jacobian": lambda theta, X, _: jacobian(theta, X),
        "gradient": gradient,
        "training": training,
        "kernels": kernels,
    }[case.work]
    theta, X, y = map(jnp.asarray, case.data())
    compiled = jax.jit(jax.vmap(work, (0, None, None)) if case.members > 1 else work)
    theta = theta if case.members > 1 else theta[0]
    return lambda: jax.tree.leaves(jax.block_until_ready(compiled(theta, X, y)))[0]


def tensorcircuit(case):
    logging.disable()  # it reports each optional package that it lacks
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128")

    def build(case):
        diagonals, noisy = _diagonals(case), _is_noisy(case)

        def block(state, angles):
            c = tc.DMCircuit(case.qubits) if noisy else tc.Circuit(case.qubits, inputs=state)
            for name, wires, source, index in case.gates[: len(case.gates) // case.blocks]:
                if name == "depolarize":
                    c.depolarizing(*wires, px=index / 4, py=index / 4, pz=index / 4)
                else:
                    given = dict(zip(["theta"], _angles(source, index, *angles), strict=False))
                    getattr(c, name)(*wires, **given)
            return c.state(), None

        def f(theta, x):
            if case.blocks == 1:
                state, _ = block(None, (theta, x))
            else:
                start = jnp.zeros(2**case.qubits, complex).at[0].set(1)
                angles = tuple(own.reshape(case.blocks, -1) for own in (theta, x))
                state, _ = jax.lax.scan(block, start, angles)
            return diagonals @ (jnp.diag(state).real if noisy else state.real**2 + state.imag**2)

        return f

    return _in_jax(case, build)


def pennylane_gates(case, theta, x):
    import pennylane as qml

    for name, wires, source, index in case.gates:
        if name == "depolarize":
            qml.DepolarizingChannel(0.75 * index, wires)
        else:
            gate = getattr(qml, _PENNYLANE.get(name, name.upper()))
            gate(*_angles(source, index, theta, x), wires=wires)


def _qnode(case, device, **options):
    import pennylane as qml

    @qml.qnode(qml.device(device, wires=case.qubits), **options)
    def node(theta, x):
        pennylane_gates(case, theta, x)
        terms = [[qml.prod(*map(qml.Z, term)) for term in own] for own in case.observables]
        return [qml.expval(qml.sum(*own)) for own in terms]

    return node


def pennylane_jax(case):
    def build(case):
        node = _qnode(
            case, "default.mixed" if _is_noisy(case) else "default.qubit", interface="jax"
        )
        return lambda theta, x: jnp.stack(node(theta, x))

    return _in_jax(case, build)


def pennylane_torch(case):
    import torch

    node, (theta, X, y) = _qnode(case, "default.qubit"), map(torch.tensor, case.data())
    theta = theta[0].requires_grad_()
    return lambda: torch.autograd.grad(
        (torch.stack(node(theta, X), 1) - y).square().sum() / 2, theta
    )[0]


def lightning(case):
    import pennylane as qml

    (theta,), X, y = case.data()
    node = _qnode(
        case, "lightning.qubit", diff_method=None if case.work != "gradient" else "adjoint"
    )
    if case.work == "gradient":
        theta = qml.numpy.array(theta)
        gradient = qml.grad(lambda own, x, y: ((qml.math.stack(node(own, x)) - y) ** 2).sum() / 2)
        return lambda: sum(gradient(theta, *row) for row in zip(X, y, strict=True))
    node = qml.set_shots(node, SHOTS) if case.work == "shots" else node
    return lambda: np.array([node(theta, x) for x in X])


def peers_of(case):
    """Lightning takes a call for each row, so it competes only where those are few or large."""
    if case.interface == "torch":
        return ["pennylane_torch"]
    if case.work == "shots" or 16 < case.qubits <= WIDEST:
        return ["lightning"]
    few = case.rows <= 64 and case.members == 1 and case.work in ("values", "gradient")
    simple = few and case.interface == "library" and case.qubits <= WIDEST and not _is_noisy(case)
    if case.qubits > WIDEST or case.blocks > 1:  # PennyLane takes minutes to compile these
        return ["tensorcircuit"]
    return ["tensorcircuit", "pennylane_jax"] + ["lightning"] * simple
