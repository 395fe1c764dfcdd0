"""The compiled entry point, and the stages that repeat what NumPy does elsewhere."""

import ctypes
import gc
import itertools
import weakref

import numba
import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.reference import assert_close
from wideqnn import _jit
from wideqnn._backends.cpu import formulas
from wideqnn._backends.cpu.executable import Slot, Stage, entry_point
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._circuit.expressions import OPERATIONS
from wideqnn._models.model import function_of

NUMBERS = [0.0, 0.1, 0.3, -0.3, 0.5, 1.0, -1.0, 2.5, -2.5, 64.0, 1e300, np.inf, np.nan]


def network(engine):
    circuit = wq.Circuit(3, weights=4, inputs=2)
    w, x = circuit.weights, circuit.inputs
    circuit.ry([np.sqrt(x[0]), x[1], w[0] * x[1]], range(3))
    circuit.cz([0, 1], [1, 2])
    circuit.rx(w[1:], range(3))
    circuit.ry(0.4, 1)
    return wq.Network(circuit, "Z0 Z1 Z2", strategy=wq.Strategy(engine=engine))


def call_from_c(executable, given):
    """The workspace is full of NaN, and not aligned."""
    arrays = given | {
        Slot.WORKSPACE: np.full(executable.workspace_doubles + 1, np.nan)[1:],
        Slot.SCRATCH: np.full(executable.scratch_doubles + 1, np.nan)[1:],
    }
    addresses = np.array([arrays[slot].ctypes.data if slot in arrays else 0 for slot in Slot])
    run = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(entry_point())
    return run(executable.address, addresses.ctypes.data)


@pytest.mark.parametrize("engine", ["pauli", "dense"])
@pytest.mark.parametrize(("members", "rows"), [(1, 1), (1, 3), (2, 3), (3, 7), (2, 16)])
def test_c_gets_a_gradient_in_any_workspace(engine, members, rows):
    net = network(engine)
    rng = np.random.default_rng(0)
    theta, X = rng.normal(size=(members, 4)), rng.uniform(0.1, 1, (rows, 2))
    cotangent = rng.normal(size=(members, rows))
    values, by_weights, by_inputs = map(np.zeros_like, (cotangent, theta, X))
    given = {Slot.THETA: theta, Slot.X: X, Slot.TARGETS: cotangent, Slot.VALUES: values}
    given |= {Slot.BY_WEIGHTS: by_weights, Slot.BY_INPUTS: by_inputs}
    executable = function_of(net).executable("gradient", members, rows, by_inputs=True)
    assert call_from_c(executable, given) == 0
    assert_close(values, net(theta, X))
    assert_close(by_weights, np.einsum("sn,snp->sp", cotangent, net.jacobian(theta, X)))
    for column, step in enumerate(1e-6 * np.eye(2)):
        slopes = (net(theta, X + step) - net(theta, X - step)) / 2e-6
        np.testing.assert_allclose(by_inputs[:, column], (cotangent * slopes).sum(0), atol=1e-8)

    X[-1, 0] = -1
    assert "not finite" in executable.refusals[call_from_c(executable, given)]


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda each: each.function.__name__)
def test_a_compiled_operation_is_numpys(operation):
    left, right = np.array(list(itertools.product(NUMBERS, repeat=2))).T
    values = np.array([left, right, left])
    partials = np.empty((2, 1, len(left)))
    nodes = (np.array([[0, 1]]), np.ones((2, 1, 1)), np.zeros((2, 1, 1)), 2)
    arguments = (*formulas._rules_of(operation), nodes, 0, (values, partials))
    Stage(formulas._apply_operation, arguments).run(Workspace(0))
    with np.errstate(all="ignore"):
        expected = operation.function(*(left, right)[: operation.arity]).astype(float)
        expected_partials = operation.partials(left, right, values[2])
    np.testing.assert_allclose(values[2], expected, rtol=1e-15)
    is_whole = expected == np.rint(expected)  # A floor or a comparison may follow.
    is_whole &= abs(expected) < 100
    np.testing.assert_array_equal(values[2, is_whole], expected[is_whole])
    for found, partial in zip(partials[:, 0], expected_partials, strict=True):
        wanted = np.broadcast_to(partial, found.shape)
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(np.isfinite(found), is_finite)
        np.testing.assert_allclose(found[is_finite], wanted[is_finite], rtol=1e-14)


def test_arrays_of_any_layout_give_the_same_bits():
    net = network("pauli")
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(2, 4)), rng.uniform(0.1, 1, (5, 2)), rng.normal(size=(2, 5))

    def read_only(array):
        return np.broadcast_to(array, array.shape)

    def unaligned(array):
        return np.frombuffer(bytearray(b"." + array.tobytes()), offset=1).reshape(array.shape)

    expected = net.loss_and_gradient(*arrays)
    for layout in (np.asfortranarray, read_only, unaligned, lambda array: array.astype(">f8")):
        np.testing.assert_equal(net.loss_and_gradient(*map(layout, arrays)), expected)


def test_executables_go_with_their_network():
    net = network("pauli")
    X = np.ones((3, 2))
    wq.train(net, X, X[:, 0], np.ones(4), wq.Adam(0.1, 3))
    executable = weakref.ref(function_of(net).executable("values", 1, 3))
    assert executable() is not None
    del net
    gc.collect()
    assert executable() is None


def test_code_that_was_saved_for_another_signature_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def halve(number):
        return number / 2

    saving = _jit.hot(halve)
    assert (saving(3), saving(0.5)) == (1.5, 0.25)
    first, second = tmp_path.rglob("*.nbc")
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert _jit.hot(halve)(0.5) == 0.25
