"""Each workload in the fastest public tools found, tuned by hand: cones cut, CX blocks simplified.

A circuit is a list of (gate, wires, source, index): the angle is t[index] or e[index] for source
"t" (trainable) or "e" (encoded input). Each w*_peer() returns a callable with no arguments.
cotengra's path search is random, so the times of W2 and W4 vary from run to run.
"""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.helpers.workloads import chain, data, grid

PAULI = {
    "rx": np.array([[0, 1], [1, 0]]),
    "ry": np.array([[0, -1j], [1j, 0]]),
    "rz": np.diag([1, -1]),
}
Z_PLUS_Z = np.diag([2.0, 0, 0, -2]).astype(complex)


def entangling_ops():
    ops = [("rx", (q,), "e", q) for q in range(10)]
    for level in range(5):
        ops += [
            (g, (q,), "t", 30 * level + 3 * q + k)
            for q in range(10)
            for k, g in enumerate(("rz", "ry", "rz"))
        ]
        ops += [("cx", (q, (q + level + 1) % 10), None, 0) for q in range(10)]
    return ops


def su2_ops(n, zz):
    """W6, or W5 (zz) with the "full" CNOT block replaced by the equal "reverse_linear" one."""
    ops = [op for q in range(n) for op in (("h", (q,), None, 0), ("rz", (q,), "e", q))]
    ladder = [("cx", (q, q + 1), None, 0) for q in range(n - 1)]
    if zz:
        ops += [op for q, cx in enumerate(ladder) for op in (cx, ("rz", (q + 1,), "e", n + q), cx)]
        ladder.reverse()
    for level in range(4):
        ops += [
            (g, (q,), "t", (2 * level + k) * n + q)
            for q in range(n)
            for k, g in enumerate(("ry", "rz"))
        ]
        ops += ladder if level < 3 else []
    return ops


def su2_angles(x):
    return jnp.concatenate([2 * x, 2 * (np.pi - x[:-1]) * (np.pi - x[1:])])


def mixture_ops():
    ops = []
    for level in range(3):
        ops += [
            (g, (q,), "t", 10 * level + 2 * q + k)
            for q in range(5)
            for k, g in enumerate(("rz", "ry"))
        ]
        ops += [("cx", (q, q + 1), None, 0) for q in range(4)]
    return [("ry", (q,), "e", q) for q in range(5)], ops


# work the user must do by hand
def cut_cones(layers, seeds):
    """One template circuit for the light cones of all seeds, and each cone's theta and x indices."""
    m, depth = 2 * len(layers[0]), len(layers)
    pair_of = [{q: p for p in layer for q in p} for layer in layers]
    templates, t_index, x_index = set(), [], []
    for seed in seeds:
        wire, ops, ti, xi = {q: w for w, q in enumerate(seed)}, [], [], []
        for level in reversed(range(depth)):
            if level < depth - 1:  # the last CZ layer commutes with Z
                for pair in dict.fromkeys([pair_of[level][q] for q in wire]):
                    ops.append(
                        ("cz", tuple(sorted(wire.setdefault(q, len(wire)) for q in pair)), None, 0)
                    )
            for q, w in wire.items():
                ops += [("rx", (w,), "e", len(xi)), ("ry", (w,), "t", len(ti))]
                xi.append((q + level) % 8)
                ti.append(level * m + q)
        templates.add(tuple(reversed(ops)))
        t_index.append(ti)
        x_index.append(xi)
    (template,) = templates
    return template, len(wire), np.array(t_index), np.array(x_index)


def fuse(ops, t, e):
    """Merge each run of one-qubit gates into a 2x2 matrix; like runs are built as one array."""
    out, open_run, groups = [], {}, {}
    for gate, wires, source, i in ops:
        if len(wires) == 2:
            out.append((gate, wires))
            open_run = {q: run for q, run in open_run.items() if q not in wires}
            continue
        if wires[0] not in open_run:
            out.append((open_run.setdefault(wires[0], []), wires))
        open_run[wires[0]].append((gate, source, i))
    for j, (run, wires) in enumerate(out):
        if len(wires) == 1:
            groups.setdefault(tuple(op[:2] for op in run), []).append(j)
    for shape, members in groups.items():
        u = None
        for s, (gate, source) in enumerate(shape):
            v = np.array([[[1, 1], [1, -1]]]) / np.sqrt(2)
            if source:
                a = (t if source == "t" else e)[np.array([out[j][0][s][2] for j in members])][
                    :, None, None
                ] / 2
                v = jnp.cos(a) * np.eye(2) - 1j * jnp.sin(a) * PAULI[gate]
            u = v if u is None else (v[..., None] * u[:, None]).sum(2)
        for j, matrix in zip(members, jnp.unstack(u), strict=False):
            out[j] = (matrix, out[j][1])
    return out


def z_sum(state, n, observed):
    """Sum of <Z> over the first `observed` wires."""
    state = state.ravel()
    diagonal = sum(1.0 - 2 * (np.arange(2**n) >> (n - 1 - q) & 1) for q in range(observed))
    return (state.real**2 + state.imag**2) @ diagonal


def compiled(fn, w):
    fn, args = jax.jit(fn), data(w)
    return lambda: jax.block_until_ready(fn(*args))


def cone_jacobian(w, expectation, chunk=None):
    layers = {1: lambda: chain(1000, 4), 2: lambda: chain(100, 8), 3: lambda: grid(16, 16, 4)}[w]()
    seeds = layers[-2]  # Z's that share a cone are read together: pairs, or 2x2 plaquettes
    if w == 3:
        seeds = [(a, b, a + 16, b + 16) for a, b in seeds if a // 16 % 2 == 0]
    ops, n, ti, xi = cut_cones(layers, seeds)
    cone = jax.value_and_grad(lambda t, e: expectation(ops, n, len(seeds[0]), 2 * t, e))

    def row(theta, x):
        v, g = jax.lax.map(lambda a: cone(*a), (theta[ti], x[xi]), batch_size=chunk or len(ti))
        return v.sum(), jnp.zeros_like(theta).at[ti].add(g)

    return compiled(lambda theta, xs: jax.lax.map(lambda x: row(theta, x), xs), w)


def su2_jacobian(w, f):
    return compiled(jax.vmap(jax.value_and_grad(lambda t, x: f(t, su2_angles(x))), (None, 0)), w)


def squared_loss(expectation):
    ops = entangling_ops()
    f = jax.vmap(lambda t, e: expectation(ops, 10, 10, t, e), (None, 0))
    part = jax.value_and_grad(lambda t, x, y: jnp.sum((f(t, x) - y) ** 2) / 256)

    def loss(t, x, y):  # chunks of 32 inputs
        v, g = jax.lax.map(lambda a: part(t, *a), (x.reshape(-1, 32, 10), y.reshape(-1, 32)))
        return v.sum(), g.sum(0)

    return compiled(loss, 4)


def mixture_loss(state):
    """<0|U_j|psi(x)> as a matrix product: 256 simulations in place of 256 * 128.

    The rows' states are kept from call to call, as wideqnn keeps them.
    """
    encode, ansatz = mixture_ops()
    encoded = jax.jit(jax.vmap(lambda e: state(encode, e)))(2 * data(7)[1])

    def loss(theta, _, y, c):
        a = encoded @ jax.vmap(lambda t: state(ansatz[::-1], t))(-theta).conj().T
        return jnp.mean(((a.real**2 + a.imag**2) @ c / 256 - y) ** 2)

    def flat(*args):
        v, (d_theta, d_c) = jax.value_and_grad(loss, (0, 3))(*args)
        return v, jnp.concatenate([d_theta.ravel(), d_c])

    return compiled(flat, 7)


def path_search(repeats):
    import cotengra

    return cotengra.ReusableHyperOptimizer(
        methods=["greedy", "kahypar"],
        max_repeats=repeats,
        max_time=4,
        minimize="combo",
        parallel=False,
    )


# TensorCircuit-NG
def tc_setup(search=False):
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128")
    if search:
        tc.set_contractor("custom", optimizer=path_search(16), preprocessing=True)
    return tc


def tc_expectation(search=False, dense=True):
    tc = tc_setup(search)

    def expectation(ops, n, observed, t, e):
        c = tc.Circuit(n)
        for g, wires in fuse(ops, t, e):
            c.any(*wires, unitary=g) if len(wires) == 1 else getattr(c, g)(*wires)
        if dense:
            return z_sum(c.state(), n, observed)
        return c.expectation(
            (tc.gates.Gate(Z_PLUS_Z.reshape(2, 2, 2, 2)), [0, 1]), reuse=False
        ).real

    return expectation


def tc_staircase(n, zz):
    """Qubit reuse: slide a (k+1)-qubit window along the CNOT staircases, carrying a density matrix.
    Padding qubits (|0> as control, |+> as target, zero angles) make the two ends uniform."""
    tc, k = tc_setup(), 3 + zz
    d = 2**k

    def step(rho, inputs):
        a, x, coupling, tilt = inputs
        c = tc.Circuit(k + 1)
        c.ry(k, theta=tilt)
        c.rz(k, theta=x)
        if zz:
            c.rzz(k - 1, k, theta=coupling)
        for level, q in enumerate((3, 2, 1, 0)):
            c.ry(q, theta=a[level, 0])
            c.rz(q, theta=a[level, 1])
            if q:
                c.cx(q, q - 1) if zz else c.cx(q - 1, q)
        kraus = c.matrix()[:, ::2].reshape(2, d, d)
        r = kraus @ rho @ kraus.conj().transpose(0, 2, 1)
        return r[0] + r[1], jnp.trace(r[0] - r[1]).real

    def f(t, e):
        order = slice(None, None, -1 if zz else 1)
        t = t.reshape(4, 2, n)[:, :, order]
        a = jnp.stack(
            [jnp.pad(t[level], ((0, 0), (level + zz, 3 - level))) for level in range(4)]
        ).transpose(2, 0, 1)
        tilt = np.r_[np.full(n, np.pi / 2), np.full(k, 0 if zz else np.pi / 2)]
        rho = np.full((d, d), 1 / d) if zz else np.diag(np.eye(d)[0])
        inputs = a, jnp.pad(e[:n][order], (0, k)), jnp.pad(e[n:][order], (1, k)), tilt
        return jax.lax.scan(step, rho.astype(complex), inputs)[1][k:].sum()

    return f


def w1_tensorcircuit():
    return cone_jacobian(1, tc_expectation(), chunk=50)


def w2_tensorcircuit():
    return cone_jacobian(2, tc_expectation(search=True, dense=False))


def w3_tensorcircuit():
    return cone_jacobian(3, tc_expectation())


def w4_tensorcircuit():
    return squared_loss(tc_expectation(search=True))


def w5_tensorcircuit():
    return su2_jacobian(5, tc_staircase(18, zz=True))


def w6_tensorcircuit():
    return su2_jacobian(6, tc_staircase(100, zz=False))


def w7_tensorcircuit():
    tc = tc_setup()

    def state(ops, angles):
        c = tc.Circuit(5)
        for gate, wires, source, i in ops:
            getattr(c, gate)(*wires, **({"theta": angles[i]} if source else {}))
        return c.state()

    return mixture_loss(state)


# quimb
def quimb_circuit(ops, n, t, e, split=True):
    import quimb.tensor as qtn

    c = qtn.Circuit(n, gate_contract="auto-split-gate" if split else False)
    for g, wires in fuse(ops, t, e):
        c.apply_gate_raw(g, wires) if len(wires) == 1 else c.apply_gate(g.upper(), *wires)
    return c


def quimb_expectation(split, dense=True):
    options = {"optimize": path_search(24), "backend": "jax"}

    def expectation(ops, n, observed, t, e):
        c = quimb_circuit(ops, n, t, e, split)
        if dense:
            return z_sum(c.psi.to_dense(**options), n, observed)
        return c.local_expectation(
            Z_PLUS_Z, (0, 1), simplify_sequence="", simplify_equalize_norms=False, **options
        ).real

    return expectation


def quimb_mps(n, zz):
    """Contract each wire into an exact MPS tensor (no SVD of traced arrays); sum Z is a bond-2 MPO."""
    import quimb.tensor as qtn

    w = np.zeros((2, 2, 2, 2))
    w[0, 0], w[1, 1], w[0, 1] = np.eye(2), np.eye(2), PAULI["rz"]
    mpo = qtn.MatrixProductOperator([w[0]] + [w] * (n - 2) + [w[:, 1]])
    ops, sites = su2_ops(n, zz), [f"I{q}" for q in range(n)]

    def f(t, e):
        ket = quimb_circuit(ops, n, t, e).psi
        for site in sites:
            ket.contract_tags(site, inplace=True, optimize="greedy", backend="jax")
        ket.fuse_multibonds_()
        bra = ket.H.reindex({f"k{q}": f"b{q}" for q in range(n)})
        bra.mangle_inner_()
        return (ket | mpo | bra).contract_cumulative(sites, optimize="optimal", backend="jax").real

    return f


def w1_quimb():
    return cone_jacobian(1, quimb_expectation(split=False), chunk=50)


def w2_quimb():
    return cone_jacobian(2, quimb_expectation(split=True, dense=False))


def w3_quimb():
    return cone_jacobian(3, quimb_expectation(split=False))


def w4_quimb():
    return squared_loss(quimb_expectation(split=True))


def w5_quimb():
    return su2_jacobian(5, quimb_mps(18, zz=True))


def w6_quimb():
    return su2_jacobian(6, quimb_mps(100, zz=False))


# PennyLane default.qubit
def w7_pennylane():
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=5), interface="jax")
    def state(ops, angles):
        for gate, wires, source, i in ops:
            getattr(qml, gate.upper())(angles[i], wires) if source else qml.CNOT(wires)
        return qml.state()

    return mixture_loss(state)


def w8_pennylane():
    import pennylane as qml

    @qml.qnode(qml.device("lightning.qubit", wires=18), diff_method="adjoint")
    def f(t, x):
        qml.AngleEmbedding(x, range(18))
        qml.StronglyEntanglingLayers(t.reshape(6, 18, 3), range(18))
        return qml.expval(qml.sum(*map(qml.Z, range(18))))

    theta, xs = data(8)
    theta, grad = qml.numpy.array(theta), qml.grad(f)
    return lambda: tuple(zip(*[(grad(theta, x), grad.forward)[::-1] for x in xs], strict=False))


def w8_qulacs():
    import qulacs

    theta, xs = data(8)
    circuit, total = qulacs.ParametricQuantumCircuit(18), qulacs.Observable(18)
    for q in range(18):
        circuit.add_parametric_RX_gate(q, 0)
        total.add_operator(1.0, f"Z {q}")
    for level, layer in enumerate(-theta.reshape(6, 18, 3)):  # Qulacs rotates by exp(+iaP/2)
        for q, angles in enumerate(layer):
            for axis, a in zip("ZYZ", angles, strict=False):
                getattr(circuit, f"add_parametric_R{axis}_gate")(q, a)
        for q in range(18):
            circuit.add_CNOT_gate(q, (q + level + 1) % 18)

    def row(x):
        for q, a in enumerate(-x):
            circuit.set_parameter(q, a)
        state = qulacs.QuantumState(18)
        circuit.update_quantum_state(state)
        return total.get_expectation_value(state), -np.array(circuit.backprop(total)[18:])

    return lambda: tuple(zip(*map(row, xs), strict=False))
