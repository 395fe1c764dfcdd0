"""MMD against its definition by the kernel, and as a loss for `train`."""

import pickle

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.generative import all_bits, slope
from tests.helpers.reference import assert_close

WIDTHS = [0.7, 1.5]


def rows_of(qubits, count=60):
    """Each bit most often repeats the one before."""
    return (np.random.default_rng(0).random((count, qubits)) < 0.2).cumsum(axis=1) % 2


def by_definition(net, theta, bits):
    def kernel(a, b):
        distances = a @ (1 - b.T) + (1 - a) @ b.T
        return np.mean([np.exp(-distances / (2 * width**2)) for width in WIDTHS], axis=0)

    outcomes, rows = all_bits(net.num_qubits), len(bits)
    chances = np.abs(net.state(theta)[0]) ** 2
    among_rows = (kernel(bits, bits).sum() - rows) / (rows * (rows - 1))
    between = chances @ kernel(outcomes, bits).mean(axis=1)
    return chances @ kernel(outcomes, outcomes) @ chances - 2 * between + among_rows


@pytest.mark.parametrize("circuit", [wq.circuits.iqp(5, 3), wq.circuits.brickwork(5, 3, 0)])
def test_on_few_qubits_it_is_the_definition(circuit):
    net, bits = wq.Network(circuit), rows_of(5)
    theta, direction = net.init(seed=0), net.init(seed=1) / 9
    value, gradient = wq.MMD(bits, WIDTHS).value_and_gradient(net, theta)
    assert value.stderr == 0
    assert_close(value, by_definition(net, theta, bits))
    expected = slope(lambda t: by_definition(net, t, bits), theta, direction)
    assert_close(gradient @ direction, expected)


def test_with_no_masks_it_sums_single_qubits_and_near_pairs():
    circuit = wq.circuits.iqp(4, [[0], [1], [2], [3], [0, 1], [2, 3]])
    net, bits = wq.Network(circuit), rows_of(4)
    masks = np.vstack([np.eye(4, dtype=int), [1, 1, 0, 0], [0, 0, 1, 1]])
    chance, sizes = (1 - np.exp(-0.5)) / 2, masks.sum(axis=1)
    weights = chance**sizes * (1 - chance) ** (4 - sizes)
    targets = ((-1.0) ** (bits @ masks.T)).mean(axis=0)

    def expected(theta):
        found = np.abs(net.state(theta)[0]) ** 2 @ (-1.0) ** (all_bits(4) @ masks.T)
        return weights @ ((found - targets) ** 2 - (1 - targets**2) / (len(bits) - 1))

    theta, direction = net.init(seed=0), net.init(seed=1) / 9
    value, gradient = wq.MMD(bits, 1.0, masks=0, method="cones").value_and_gradient(net, theta)
    assert value.stderr == 0
    assert_close(value, expected(theta))
    assert_close(gradient @ direction, slope(expected, theta, direction))
    with pytest.raises(wq.InputError, match="only single bits"):
        wq.MMD(rows_of(100), masks=0)(wq.Network(wq.circuits.iqp(100)), np.zeros(5050))


@pytest.mark.parametrize(
    ("circuit", "method"),
    [
        (wq.circuits.iqp(12), "commuting"),
        (wq.circuits.iqp(6, 3), "commuting"),
        (wq.circuits.brickwork(8, 2, 0), "cones"),
    ],
)
def test_estimates_are_unbiased_and_know_their_error(circuit, method):
    net, bits = wq.Network(circuit), rows_of(circuit.num_qubits)
    theta = np.random.default_rng(0).normal(size=net.num_weights) * 0.2
    widths = [0.3, 1.5]
    exact = np.append(*wq.MMD(bits, widths).value_and_gradient(net, theta))
    loss = wq.MMD(bits, widths, masks=40, draws=2, method=method)
    results = [loss.value_and_gradient(net, theta, seed) for seed in range(200)]
    drawn = np.array([np.append(*result) for result in results])
    assert (np.abs(drawn.mean(axis=0) - exact) <= 4.5 * drawn.std(axis=0) / 200**0.5).all()
    stated = np.sqrt(np.mean([value.stderr**2 for value, _ in results]))
    assert stated == pytest.approx(drawn[:, 0].std(), rel=0.3)


def test_noisy_draws_add_no_bias_where_the_model_is_right():
    """Every correlator is zero, in the model and in the rows, so squared noise would stand out."""
    net = wq.Network(wq.circuits.iqp(4, [[0], [1], [2], [3], [0, 1, 2]]))
    theta, bits = np.append(np.full(4, np.pi / 4), 0.0), all_bits(4)
    exact = np.append(*wq.MMD(bits, 0.3).value_and_gradient(net, theta))
    loss = wq.MMD(bits, 0.3, masks=2000, draws=2, method="commuting")
    drawn = np.array([np.append(*loss.value_and_gradient(net, theta, seed)) for seed in range(40)])
    assert np.abs(drawn.mean(axis=0) - exact).max() < 5e-4


def test_a_wide_shallow_circuit_learns_another():
    net = wq.Network(wq.circuits.brickwork(60, 2, 0))
    loss = wq.MMD(net.sample(net.init(seed=0), None, 4000, seed=0)[0], 3.0, masks=100)
    run = wq.train(net, None, None, net.init(seed=1), wq.Adam(0.1, 60), loss=loss, seed=0)
    assert run.loss[-1] < run.loss[0] / 100


def test_the_start_has_the_datas_means_and_beats_independent_bits():
    bits = rows_of(30, 2000)
    net, loss = wq.Network(wq.circuits.iqp(30)), wq.MMD(bits)
    start = loss.start(net)
    assert np.abs(net.correlators(start, np.eye(30))[0] - (1 - 2 * bits.mean(axis=0))).max() < 0.1
    independent = np.append(np.arcsin(np.sqrt(bits.mean(axis=0))), np.zeros(435))
    assert loss(net, start, seed=1) < loss(net, independent, seed=1)
    with pytest.raises(wq.UnsupportedError, match="commuting gates"):
        loss.start(wq.Network(wq.circuits.brickwork(30, 2, 0)))


def test_the_default_bandwidths_follow_the_distance_between_rows():
    bits = rows_of(40, 500)
    distance = (bits[:, None] != bits).sum(axis=2).mean()
    assert_close(distance / (2 * np.square(wq.MMD(bits).bandwidth)), [2.0, 6.0])


@pytest.mark.parametrize(
    "optimizer",
    [
        wq.LBFGS(20),
        wq.GradientDescent(0.5, 40),
        wq.GradientFlow(20.0, steps=2),
        wq.NaturalGradient(0.3, 30, regularization=0.1),
        wq.SPSA(150),
    ],
)
def test_other_optimisers_lower_it(optimizer):
    net, loss = wq.Network(wq.circuits.iqp(3)), wq.MMD(rows_of(3))
    run = wq.train(net, None, None, net.init(seed=0), optimizer, loss=loss, seed=0)
    assert run.loss[-1] < run.loss[0] / 3
    assert run.loss[-1] == loss(net, run.theta)


def test_a_checkpoint_resumes_an_ensemble_and_refuses_other_data(tmp_path):
    net, bits = wq.Network(wq.circuits.iqp(24)), rows_of(24)

    def train(bits=bits, bandwidth=1.0, theta=net.init(seed=0, size=2) / 20, **options):  # noqa: B008
        loss = wq.MMD(bits, bandwidth, masks=20)
        adam = wq.Adam(0.01, 6)
        return wq.train(net, None, None, theta, adam, loss=loss, frozen=[0], seed=3, **options)

    whole, path = train(), tmp_path / "run.npz"
    assert train(checkpoint=path, callback=lambda state: state.step == 3).status == "stopped"
    resumed = pickle.loads(pickle.dumps(train(checkpoint=path)))
    assert np.array_equal(resumed.theta, whole.theta)
    assert np.array_equal(resumed.loss, whole.loss)
    assert np.array_equal(whole.theta[:, 0], whole.initial_theta[:, 0])
    assert np.array_equal(train(theta=whole.initial_theta[1]).theta, whole.theta[1])
    for other in ({"bits": 1 - bits}, {"bandwidth": 2.0}):
        with pytest.raises(wq.InputError, match="another loss"):
            train(checkpoint=path, **other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 1], [1, -1]],), r"bits\[1, 1\] is -1, but a bit must be 0 or 1\. For spins"),
        (([[0, 0.5], [1, 1]],), r"bits\[0, 1\] is 0\.5"),
        (([[0, np.nan], [1, 1]],), r"bits\[0, 1\] is nan"),
        (([["0", "1"], ["1", "1"]],), "must hold the numbers 0 and 1"),
        ((["01", "11"],), "one number for each bit"),
        (([[0, 1], [1]],), "same length"),
        (([[0, 1]],), "at least two rows"),
        ((np.eye(2), 0.0), "bandwidth must be a positive"),
        ((np.eye(2), []), "bandwidth must be a positive"),
        ((np.eye(2), 1.0, -1), "masks must be a whole number"),
        ((np.eye(2), 1.0, 1), "masks must be 0 or at least 2"),
    ],
)
def test_bad_data_is_refused(arguments, message):
    with pytest.raises(wq.InputError, match=message):
        wq.MMD(*arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": wq.MMD(np.eye(4))}, "4 bits, but the circuit has 3 qubits"),
        ({"X": np.eye(3)}, "X has no effect"),
        ({"shots": 100}, "shots has no effect"),
        ({"optimizer": wq.Adam(0.1, 2, batch_size=2)}, "batch_size has no effect"),
        ({"optimizer": wq.GaussNewton(1.0)}, "GaussNewton needs"),
        ({"optimizer": wq.LBFGS(5), "loss": wq.MMD(np.eye(3), method="cones")}, "exact gradients"),
        ({"model": wq.Copies(wq.Network(wq.circuits.iqp(3, 1)), 2)}, "needs a wq.Network"),
    ],
)
def test_bad_training_is_refused(changes, message):
    call = {"model": wq.Network(wq.circuits.iqp(3)), "X": None, "y": None, "theta": np.ones(6)}
    call |= {"optimizer": wq.Adam(0.1, 2), "loss": wq.MMD(np.eye(3))}
    with pytest.raises(wq.InputError, match=message):
        wq.train(**call | changes)
