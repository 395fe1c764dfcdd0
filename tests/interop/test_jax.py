"""A model inside JAX's compiled code, and pytrees of weights."""

import gc
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental.serialize_executable import serialize

import wideqnn as wq
from tests.helpers.reference import assert_close, differentiate, random_case
from wideqnn._interop.request import Request
from wideqnn._interop.xla import calls, primitive
from wideqnn._models.model import function_of
from wideqnn.jax import as_function

THETA = np.array([0.4, -0.9])
X = np.array([[0.3], [-0.7], [0.9]])
Pair = namedtuple("Pair", "scale shift")


@pytest.fixture(autouse=True)
def _double_precision():
    """For all threads, which `jax.enable_x64` would not reach."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def network(outputs=1):
    """Every output is `closed_form`. Over four outputs take a second run for their gradient."""
    circuit = wq.Circuit(1, inputs=1, weights=2)
    circuit.ry(circuit.weights[0] * np.arcsin(circuit.inputs[0]) + circuit.weights[1], 0)
    return wq.Network(circuit, [{"Z0": 1.0, "": 3.0}] * outputs, norm=2.0, init=wq.Normal(0, 1))


def closed_form(theta, X, outputs=1):
    values = (jnp.cos(theta[0] * jnp.arcsin(X[..., :1]) + theta[1]) + 3) / 2
    return values.repeat(outputs, axis=-1)


def loss_and_gradients(f):
    return jax.value_and_grad(lambda theta, X: (f(theta, X) ** 3).sum(), (0, 1))


def assert_trees_close(actual, expected, tolerance=1e-10):
    jax.tree.map(partial(assert_close, tolerance=tolerance), actual, expected)


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.booleans())
def test_random_circuits_match_the_twin(seed, noisy):
    case = random_case(seed, noisy, most_qubits=3, most_gates=10)
    theta, rows = np.array([0.4, -0.9, 1.3]), np.array([[0.3, -0.7]])
    f = as_function(case.network())
    values, by_weights, by_inputs = jax.jit(
        lambda *both: (f(*both), *jax.jacrev(f, (0, 1))(*both))
    )(theta, rows)
    assert_close(values, case.values(theta, rows))
    assert_close(by_weights, case.jacobian(theta, rows, 2.0**-8))
    expected = differentiate(lambda x, _: case.values(theta, [x]), rows[0], None, 2.0**-8)
    assert_close(by_inputs[..., 0, :], expected)


@pytest.mark.parametrize("outputs", [1, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_loop_of_steps_runs_without_python(outputs, dtype, monkeypatch):
    def descend(f):
        def step(theta, _):
            return theta - 0.001 * loss_and_gradients(f)(theta, X)[1][0], None

        return jax.lax.scan(step, THETA.astype(dtype), length=20)[0]

    monkeypatch.delattr(calls.Call, "_compute")
    with jax.enable_x64(dtype is np.float64):
        found = descend(as_function(network(outputs)))
        expected = descend(partial(closed_form, outputs=outputs))
    assert found.dtype == dtype
    assert_close(found, expected, 100 * np.finfo(dtype).eps)


def test_a_long_loop_reports_its_runs_and_keeps_its_bits(monkeypatch):
    """That is how a tape gets machine code."""
    reports = []
    count_runs = calls.Executable.count_runs

    def counted(executable, runs):
        reports.append(runs)
        count_runs(executable, runs)

    monkeypatch.setattr(calls.Executable, "count_runs", counted)
    net = wq.Network(wq.circuits.brickwork(4, 2, 1))
    f, theta, rows = as_function(net), net.init(seed=0), np.linspace(-1, 1, 100)[:, None]
    values = jax.lax.map(lambda weights: f(weights, rows)[7], np.tile(theta, (9000, 1)))
    assert (values == values[0]).all()
    assert reports == [2**power for power in range(13)]
    assert_close(values[-1], net(theta, rows)[7])


def test_vmap_over_rows_makes_one_call_and_no_loop():
    mapped = jax.jit(jax.vmap(as_function(network()), (None, 0)))
    assert_close(mapped(THETA, X), closed_form(THETA, X))
    assert "while" not in mapped.lower(THETA, X).as_text()


def test_forward_mode_takes_any_model():
    found = jax.jit(jax.jacfwd(as_function(network(5)), (0, 1)))(THETA, X)
    assert_trees_close(found, jax.jacfwd(partial(closed_form, outputs=5), (0, 1))(THETA, X))
    head = wq.Head(network())
    theta = head.init(seed=0)
    assert_close(jax.jacfwd(as_function(head))(theta, X), head.jacobian(theta, X))


@pytest.mark.parametrize(
    ("theta", "rows", "message"),
    [
        (THETA * np.nan, X, "NaN or infinite"),
        (THETA, X * np.inf, "NaN or infinite"),
        (THETA, 2 * X, "arcsin"),
    ],
)
def test_a_bad_number_stops_compiled_code_with_its_cause(theta, rows, message):
    f = as_function(network())
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        f(theta, rows).block_until_ready()
    assert_close(f(THETA, X), closed_form(THETA, X))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_callback_that_ctrl_c_cuts_short_gives_no_result(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(calls.Call, "__call__", interrupt)
    head = wq.Head(network())
    with pytest.raises(jax.errors.JaxRuntimeError, match="interrupted"):
        as_function(head)(head.init(seed=0), X).block_until_ready()


@pytest.mark.parametrize("in_python", [False, True])
def test_a_model_lives_as_long_as_compiled_code_and_no_longer(in_python):
    model = wq.Head(network()) if in_python else network()
    theta, function = model.init(seed=0), weakref.ref(function_of(model))
    # JAX 0.8 keeps the trace of a second run for the gradient, in a cache of bounded size.
    expected = model(theta, X) if in_python else model.jacobian(theta, X)
    f = as_function(model) if in_python else jax.jacrev(as_function(model))
    program = jax.jit(f).lower(theta, X).compile()
    del model, f
    gc.collect()
    assert function() is not None
    assert_close(program(theta, X), expected)
    del program
    for _ in range(2):
        gc.collect()  # XLA lets go of Python's objects in a later collection.
    assert function() is None


def test_a_program_that_holds_addresses_cannot_be_stored():
    with pytest.raises(wq.UnsupportedError, match="cannot be serialised"):
        serialize(jax.jit(as_function(network())).lower(THETA, X).compile())


def test_threads_share_one_compiled_program():
    net = wq.Network(wq.circuits.brickwork(6, 3, 1))
    f, thetas = as_function(net), net.init(seed=0, size=(4 * 200)).reshape(4, 200, -1)
    program = jax.jit(lambda each: jax.lax.map(jax.grad(lambda theta: f(theta, X).sum()), each))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda each: np.asarray(program(each)), thetas))
    assert_close(np.concatenate(found), net.vjp(np.concatenate(thetas), X, np.ones(3)))


def test_the_callback_of_other_platforms_gives_the_same():
    request = Request(function_of(network()), "jacobian", by=(0, 1))
    found = jax.jit(partial(primitive._by_callback, request=request))(THETA[None], X)
    assert_trees_close(list(found), primitive.call_model(request, THETA[None], X))
    assert_close(found[0][0], closed_form(THETA, X))


@qml.qnode(qml.device("default.qubit", wires=2))
def node(x, params, bias):
    qml.AngleEmbedding(x * params["input"].scale + params["input"].shift, range(2))
    for layer in params["layers"]:
        qml.BasicEntanglerLayers(layer, range(2), rotation=qml.RY)
    qml.RX(bias, 1)
    return qml.expval(qml.Z(1))


def test_a_saved_network_takes_its_qnodes_pytree(tmp_path):
    draw = partial(np.random.default_rng(0).normal, 0, 1)
    params = {"layers": [draw((1, 2)), draw((2, 2))], "input": Pair(draw(2), draw(()))}
    shapes = {"layers": [(1, 2), (2, 2)], "input": Pair(2, ())}  # not in JAX's sorted order
    wq.save(wq.from_pennylane(node, {"x": 2}, {"params": shapes, "bias": ()}), tmp_path / "net")
    f, x = as_function(wq.load(tmp_path / "net")), np.array([0.3, -0.7])
    expected = jax.jit(jax.value_and_grad(lambda both: node(x, *both)))((params, 0.5))
    assert_trees_close(jax.value_and_grad(f)((params, 0.5), x), expected)
    assert_close(f({"bias": 0.5, "params": params}, x), expected[0])
    for wrong in (params, (params | {"layers": params["layers"][::-1]}, 0.5), (params, [0.5, 1])):
        with pytest.raises(wq.InputError, match=r"pytree.*params\.layers\.1\[1, 1\]"):
            f(wrong, x)


def test_the_only_argument_needs_no_dict_and_flat_weights_keep_their_meaning():
    @qml.qnode(qml.device("default.qubit", wires=2))
    def layers(w):
        qml.StronglyEntanglingLayers(w, range(2))
        return qml.expval(qml.Z(1))

    f = as_function(wq.from_pennylane(layers, weights={"w": (1, 2, 3)}))
    w = np.random.default_rng(0).normal(size=(2, 1, 2, 3))
    expected = np.array([[layers(member)] for member in w])
    assert_close(jax.vmap(f)(w), expected)
    assert_close(f(w.reshape(2, 6).tolist()), expected)
    with pytest.raises(wq.InputError, match=r"has shape \(1, 3, 2\)"):
        f(w[0].transpose(0, 2, 1))
