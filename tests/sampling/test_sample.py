"""`Network.sample` on circuits that no whole state could hold, against their exact correlators."""

import numpy as np
import pytest

import wideqnn as wq
from wideqnn._circuit.circuit import freeze
from wideqnn._sampling.trajectories import Trajectories

X = np.array([[0.3], [-0.8]])


def largest_error(circuit, distances, shots):
    """Over ⟨Z⟩, and ⟨ZZ⟩ at some distances, in standard errors."""
    qubits = circuit.num_qubits
    pairs = [(qubit, (qubit + step) % qubits) for qubit in range(qubits) for step in distances]
    net = wq.Network(circuit, [f"Z{q}" for q in range(qubits)] + [f"Z{a} Z{b}" for a, b in pairs])
    theta = net.init(0)
    signs = 1 - 2.0 * net.sample(theta, X, shots, seed=0)
    found = np.concatenate([signs, signs[..., pairs].prod(axis=-1)], axis=-1).mean(axis=1)
    exact = net(theta, X)
    return np.abs((found - exact) / np.sqrt((1 - exact**2 + 10 / shots) / shots)).max()


@pytest.mark.parametrize(
    ("circuit", "distances", "shots"),
    [
        (wq.circuits.lattice(10, 10, 4), (1, 10), 4000),
        (wq.circuits.brickwork(40, 3).with_noise(depolarize=0.03, amplitude_damp=0.05), (1,), 2000),
    ],
)
def test_wide_circuits_have_their_correlators(circuit, distances, shots):
    assert largest_error(circuit, distances, shots) < 4.5


def test_twenty_noisy_qubits_keep_the_parity_that_their_noise_allows():
    """Each qubit of a cat state meets all the others. Dephasing lowers the parity of X."""
    circuit = wq.Circuit(20)
    circuit.h(0)
    circuit.cx(range(19), range(1, 20))
    circuit.pauli_channel(0.0, 0.0, 0.01, range(20))
    circuit.rz(0.04, range(20))
    circuit.h(range(20))
    parities = 1 - 2 * (wq.Network(circuit).sample([], None, 4000, seed=0)[0].sum(axis=1) % 2)
    assert parities.mean() == pytest.approx(0.98**20 * np.cos(0.8), abs=0.06)


def test_a_long_noisy_trajectory_keeps_its_length():
    """Thousands of errors would shrink an unnormalised state to zero."""
    circuit = wq.Circuit(2)
    for _ in range(1500):
        circuit.h(0)
        circuit.pauli_channel(0.25, 0.25, 0.25, 0)
    circuit.amplitude_damp(0.5, 0)
    circuit.cry(np.pi, 0, 1)
    bits = np.empty((1, 1, 300, 2), np.int8)
    nothing = np.empty((1, 0))
    Trajectories(freeze(circuit), np.arange(2)).fill(bits, nothing, nothing, np.array([[1]]), 1e9)
    assert np.array_equal(bits[..., 0], bits[..., 1])
    assert bits.mean() == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize(("rows", "columns"), [(5, 21), (21, 5)])
def test_a_strip_is_swept_along_its_length_however_it_is_numbered(rows, columns):
    circuit = freeze(wq.circuits.lattice(rows, columns, 6))
    assert Trajectories(circuit, np.arange(105)).live_qubits <= 16


def test_samples_do_not_depend_on_the_threads():
    net = wq.Network(wq.circuits.brickwork(30, 4).with_noise(amplitude_damp=0.01))
    before = wq.get_threads()
    samples = []
    for threads in (1, 3):
        wq.set_threads(threads)
        samples.append(net.sample(net.init(0), X[:1], 500, seed=1))
    wq.set_threads(before)
    assert np.array_equal(*samples)


def test_a_deep_lattice_is_refused_with_what_it_would_need():
    net = wq.Network(wq.circuits.lattice(12, 12, 8))
    with pytest.raises(wq.TooCostlyError, match=r"144 qubits needs a state of \d+ of them"):
        net.sample(net.init(0), X, 5)
