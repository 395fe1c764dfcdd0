"""Exported parameters, which Qiskit binds by position, must be in the order of theta and X."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from qiskit import qasm3
from qiskit.quantum_info import Pauli, Statevector

import wideqnn as wq
from tests.helpers.reference import assert_close

NAMES = st.lists(
    st.sampled_from("x t w a θ x[0] x[1] x[10] x[2] w[0] w[1] w10 w2 x_0 x0 X".split()),
    min_size=1,
    max_size=4,
    unique=True,
)


def network(inputs, weights):
    circuit = wq.Circuit(1, inputs, weights)
    for place, leaf in enumerate([*circuit.inputs, *circuit.weights]):
        (circuit.ry, circuit.rx)[place % 2]((1 + place) * leaf, 0)
    return wq.Network(circuit, "Z0")


def value(circuit, numbers):
    return [Statevector(circuit.assign_parameters(numbers)).expectation_value(Pauli("Z")).real]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(NAMES, NAMES)
@example(["x", "t"], ["w"])
@example(12, 11)
@example(["x", "x_0", "x0"], ["x"])
@example(["b[1, 2]", "b[1, 10]"], ["a", "c"])
def test_parameters_sort_as_theta_and_x(inputs, weights):
    net = network(inputs, weights)
    theta, x = net.init(seed=0), np.linspace(0.2, 1.1, net.num_inputs)
    expected = net(theta, [x])
    for export in (
        net.circuit.to_qiskit,
        lambda **given: qasm3.loads(net.circuit.to_qasm(**given)),
    ):
        assert_close(value(export(weights=theta), x), expected)
        assert_close(value(export(inputs=x), theta), expected)
        orders = [*theta, *x], [*x, *theta]
        assert any(np.allclose(value(export(), order), expected) for order in orders)


@pytest.mark.parametrize(
    ("weights", "exported"), [(["a", "b"], ["a", "b", "t"]), (["b", "a"], ["t", "w[0]", "w[1]"])]
)
def test_names_that_sort_are_kept(weights, exported):
    parameters = network(["t"], weights).circuit.to_qiskit().parameters
    assert [parameter.name for parameter in parameters] == exported


def test_an_unused_parameter_keeps_its_place():
    circuit = wq.Circuit(1, inputs=4)
    circuit.ry(circuit.inputs[1], 0)
    assert_close(value(circuit.to_qiskit(), [0.1, 0.2, 0.3, 0.4]), [np.cos(0.2)])
    assert_close(value(qasm3.loads(circuit.to_qasm()), [0.1, 0.2, 0.3, 0.4]), [np.cos(0.2)])
