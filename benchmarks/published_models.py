"""The models of examples/published_models.py: their accuracy, and their time beside PennyLane's.

FOLDER holds pairs NAME_train.csv and NAME_test.csv, as XanaduAI/qml-benchmarks writes them. Accuracy
is measured on each set, and time on the one with most features, at the example's default settings.

Each time is from raw rows to a trained model, on one core. The ratio is warm against warm: both sides have
done the same work once in their process, and the peer's tracing and compiling are left out. The peer,
default.qubit with its whole loop under jax.jit, must be installed beside wideqnn.
The difference is the largest between the two sides' trained scores and
mean losses at the same weights, or between their kernels. Exits with 1 if it or a ratio misses.
"""

import argparse
import importlib.util
import multiprocessing
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import wideqnn as wq
from benchmarks.helpers.environments import use_one_core
from benchmarks.helpers.timing import least_seconds, result_and_seconds, timed

AGREEMENT = 1e-8
MUST_REACH = 3
CHECKED_ROWS = 16
# The IQP variational model needs its own settings on each set. These won the study's cross-validation
# on the training rows (paper/results in its repository): the rate, the layers and the repeats.
IQP_SETTINGS = {
    "hidden_manifold-6manifold-2d": (0.1, 1, 1),
    "linearly_separable_10d": (0.01, 5, 1),
    "two_curves-5degree-0.1offset-10d": (0.01, 10, 5),
}


def load_example():
    """It has this file's name, so a plain import would not find it."""
    path = Path(__file__).parents[1] / "examples" / "published_models.py"
    spec = importlib.util.spec_from_file_location("published_models_example", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


EXAMPLE = load_example()
VARIATIONAL = [model.__name__ for model in EXAMPLE.VARIATIONAL]
MODELS = VARIATIONAL + [model.__name__ for model in EXAMPLE.KERNELS]


def read(folder, name, part):
    table = np.loadtxt(folder / f"{name}_{part}.csv", delimiter=",")
    return table[:, :-1], table[:, -1]


def train_ours(name, X, y, adam, seed=0, **settings):
    if name in VARIATIONAL:
        settings["adam"] = adam
    return getattr(EXAMPLE, name)(X, y, seed, **settings)


def settings_for(name, data, adam):
    if name != "iqp_variational" or data not in IQP_SETTINGS:
        return {"adam": adam}
    rate, layers, repeats = IQP_SETTINGS[data]
    return {"adam": replace(adam, learning_rate=rate), "layers": layers, "repeats": repeats}


def print_accuracies(folder, sets, models, adam, seeds):
    print(f"Test accuracy: the mean and the standard deviation over {seeds} seeds\n")
    print(f"| set | {' | '.join(models)} |\n{'|---' * (len(models) + 1)}|")
    for data in sets:
        X, y = read(folder, data, "train")
        X_test, y_test = read(folder, data, "test")
        cells = []
        for name in models:
            train = partial(train_ours, name, X, y, **settings_for(name, data, adam))
            scores = [train(seed=seed)[0](X_test) for seed in range(seeds)]
            accuracies = np.mean(np.sign(scores) == y_test, axis=1)
            cells.append(f"{accuracies.mean():.3f} ± {accuracies.std():.3f}")
        print(f"| {data} | {' | '.join(cells)} |", flush=True)


def difference(name, X, y, adam, **settings):
    """How far the peer's model is from ours."""
    from benchmarks import published_models_peer as peer

    model = getattr(peer, name)(X, **settings)
    score, fitted = train_ours(name, X, y, adam, **settings)
    if name in VARIATIONAL:
        scores, loss = peer.scores_and_loss(model, X, y, fitted.theta)
        return max(np.abs(scores - score(X)).max(), abs(loss - fitted.loss[-1]) / len(X))
    if fitted.kernel == "fidelity":
        kernel = wq.fidelity_kernel(fitted.model_, X)
    else:
        kernel = wq.projected_kernel(fitted.model_, X, gamma=fitted.gamma_)
    return np.abs(peer.kernel_matrix(model, X) - kernel).max()


def time_ours(name, X, y, adam):
    """The first call's time, a later one's, and the initial weights."""
    (_, fitted), first, again = timed(partial(train_ours, name, X, y, adam), calls=1)
    return first, again, fitted.initial_theta if name in VARIATIONAL else None


def time_peer(name, X, y, adam, theta):
    """The time of tracing and compiling, and that of a later call."""
    from benchmarks import published_models_peer as peer

    model = getattr(peer, name)(X)
    if name in VARIATIONAL:
        call, compiling = result_and_seconds(peer.trainer, model, X, y, theta, adam)
    else:
        call, compiling = result_and_seconds(peer.fitter, model, X, y)
    return compiling, least_seconds(call, calls=1, seconds=1.0)


def in_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def compare(name, X, y, adam):
    brief = replace(adam, steps=10)
    some = slice(None, None, max(len(X) // CHECKED_ROWS, 1))
    gap = difference(name, X[some], y[some], brief)
    in_fresh_process(time_ours, name, X, y, brief)  # This fills Numba's disk cache.
    first, again, theta = in_fresh_process(time_ours, name, X, y, adam)
    compiling, peer = in_fresh_process(time_peer, name, X, y, adam, theta)
    print(
        f"| {name} | {peer:.3g} s | {again:.3g} s | {peer / again:.3g}× "
        f"| {compiling:.2g} s, {first - again:.2g} s | {gap:.0e} |",
        flush=True,
    )
    return peer / again >= MUST_REACH and gap < AGREEMENT


def print_times(folder, data, models, adam):
    """Whether every model meets its targets."""
    use_one_core()
    print(f"\nTime to train on {data}, with {adam.steps:,} steps of {adam.batch_size} rows\n")
    print("| model | PennyLane | wideqnn | ratio | added to a first call: its, ours | difference |")
    print("|---" * 6 + "|")
    met = [compare(name, *read(folder, data, "train"), adam) for name in models]
    return all(met)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", choices=["accuracy", "time"], help="by default both")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="each of these is timed too")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=EXAMPLE.ADAM.steps)
    arguments = parser.parse_args()
    folder, models = arguments.folder, arguments.models
    found = sorted(path.name.removesuffix("_train.csv") for path in folder.glob("*_train.csv"))
    if not found:
        parser.error(f"{folder} holds no file named NAME_train.csv")
    if unknown := set(arguments.sets or ()) - set(found):
        parser.error(f"unknown sets: {', '.join(sorted(unknown))}; there are {', '.join(found)}")
    adam = replace(EXAMPLE.ADAM, steps=arguments.steps)
    if arguments.only != "time":
        print_accuracies(folder, arguments.sets or found, models, adam, arguments.seeds)
    if arguments.only != "accuracy":
        widest = max(found, key=lambda data: read(folder, data, "train")[0].shape[1])
        met = [print_times(folder, data, models, adam) for data in arguments.sets or [widest]]
        sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
