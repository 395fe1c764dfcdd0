"""Write a model file with one object of every kind, and the values that each gave when stored.

Run `python tests/samples/make.py tests/samples/kinds-N.wqnn` when format version N is released.
After that it is never made again: the tests hold later code to what it stores. A sample of an
earlier version lacks the kinds that came later.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import wideqnn as wq
from wideqnn import estimators

RNG = np.random.default_rng(0)
THETA = np.array([0.4, -0.9])
FRAME = pd.DataFrame({"b": RNG.normal(50, 9, 16), "same": 3.0, "a": RNG.normal(0, 1, 16)})
INSIDE = FRAME.mean() + 0.7 * (FRAME - FRAME.mean())
LABELS = np.where(FRAME["a"] > -0.3, "yes", "no")


def models():
    circuit = wq.Circuit(4, ["a", "b"], ["u", "v"])
    circuit.prepare_state([1.0, *circuit.inputs], [0, 1], normalize=True)
    circuit.unitary(np.eye(4)[[1, 2, 3, 0]], [1, 2])
    circuit.pauli_rotation(np.sin(circuit.weights[0]) * circuit.weights[1], "XYZ", [0, 2, 3])
    listed = [{"Z0": 1.0, "X1 Y2": 0.5, "I": 2.0}, wq.Projector("01", [3, 1])]
    small = wq.Network(wq.circuits.brickwork(2, 1, 2))
    options = {"budget": wq.Budget(memory=1e8), "strategy": wq.Strategy(engine="dense")}
    return circuit, {
        "listed": wq.Network(circuit, listed, 1.5, wq.Normal([0, 1], 0.5), **options),
        "noisy": wq.Network(
            small.circuit.with_noise(depolarize=0.1, amplitude_damp=0.2), init=wq.Uniform(0, 1)
        ).centered(),
        "copies": wq.Copies(small, 2),
        "mixture": wq.Mixture(small, 3, observables="each"),
        "tolerant": wq.Network(small.circuit, tolerance=0.01),
        "head": wq.Head(small, 2),
    }


def fitted_estimators():
    named = wq.Circuit(3, ["a", "b", "same"], 6)
    named.ry(named.weights[:3] + named.inputs, [0, 1, 2])
    named.cz([0, 1], [1, 2])
    named.rx(named.weights[3:], [0, 1, 2])
    small = {"qubits": 8, "layers": 2, "input_scale": 0.4}
    two = np.c_[FRAME["a"], FRAME["b"] ** 2]
    fits = {
        "named": (estimators.InfiniteWidthRegressor(named, input_scale=0.4), FRAME["a"]),
        "two targets": (estimators.InfiniteWidthRegressor(**small, time=2.0), two),
        "infinite": (estimators.InfiniteWidthClassifier(**small), LABELS),
        "flow": (
            estimators.QNNRegressor(named, input_scale=0.4, optimizer=wq.GradientFlow(0.5)),
            two,
        ),
        "network": (estimators.QNNClassifier(**small), FRAME["b"] > 50),
        "experts": (estimators.MixtureClassifier(experts=2, optimizer=wq.Adam(0.1, 9)), LABELS),
        "mean field": (
            estimators.MixtureRegressor(
                experts=2, optimizer=wq.GradientDescent(0.01, 9, momentum=0.5)
            ),
            FRAME["a"],
        ),
        "kernel": (estimators.QuantumKernelClassifier(named, input_scale=0.4), LABELS),
        "projected": (estimators.QuantumKernelRegressor(named, kernel="projected"), FRAME["a"]),
    }
    fitted = {name: estimator.fit(FRAME, y) for name, (estimator, y) in fits.items()}
    with_outliers = FRAME.assign(b=[-9999, 5000, *FRAME["b"][2:]])
    fitted["outliers"] = estimators.InfiniteWidthRegressor(**small).fit(with_outliers, FRAME["a"])
    return fitted


def trained_by_the_command(text, options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "table.csv").write_text(text, "cp1252")
        options += " --model infinite --qubits 8 --layers 2 --test table.csv --out model"
        command = [sys.executable, "-m", "wideqnn", "train", "table.csv", *options.split()]
        subprocess.run(command, cwd=folder, check=True)
        return wq.load(Path(folder, "model"))


def from_the_command():
    """A model of a table with no header, whose first column holds fractions as classes."""
    rows = pd.DataFrame(np.c_[np.where(LABELS == "yes", 1.5, 0.5), FRAME])
    return trained_by_the_command(rows.to_csv(index=False, header=False), "--target 1")


def with_conventions():
    """A model of a German table, a later file that only its conventions can read, and the values."""
    rows = [
        f"{row % 7 + 1}.200;{row % 5},5%;{('Süd', 'NA')[row % 2]};{row % 7},25" for row in range(16)
    ]
    text = "\n".join(["km;share;zone;target", *rows])
    model = trained_by_the_command(text, "--encoding cp1252")
    values = model.predict(pd.DataFrame({"km": [3200], "share": 0.02, "zone": "Süd"}))
    return {"model": model, "file": "km;share;zone\n3.200;2%;SÜD\n", "values": values}


def main(path):
    circuit, stored_models = models()
    X = RNG.uniform(-1, 1, (6, 2))
    forecast = wq.Forecast(stored_models["noisy"], pd.DataFrame(X, columns=["p", "q"]), X[:, 0])
    objects = {"circuit": circuit, "forecast": forecast, **stored_models, **fitted_estimators()}
    objects["command"] = from_the_command()
    values = {"circuit": wq.Network(circuit)(THETA, X), "forecast": forecast.predict(X / 2).mean}
    for name, model in stored_models.items():
        values[name] = model(model.init(0), X)
    for name, estimator in objects.items():
        if hasattr(estimator, "fit"):
            rows = INSIDE.to_numpy() if name == "command" else INSIDE
            values[name] = getattr(estimator, "predict_proba", estimator.predict)(rows)
            if hasattr(estimator, "classes_"):
                values[f"{name} labels"] = estimator.predict(rows)
                values[f"{name} scores"] = estimator.decision_function(rows)
    table = pd.DataFrame({"id": range(16), "colour": list("rgb?") * 4, "a": FRAME["a"]})
    coded = estimators.InfiniteWidthRegressor(qubits=8, layers=2, keep=["colour"], rescale=False)
    objects["coded"] = coded.fit(table, FRAME["b"])
    values["coded"] = coded.predict(pd.DataFrame({"a": [0.1, None], "colour": ["?", "g"]}))
    wide = RNG.normal(size=(40, 30))
    selecting = estimators.QNNRegressor(qubits=32, layers=2).fit(wide, wide[:, 3])
    selection = {
        "selecting": selecting,
        "rows": wide[:3] / 2,
        "values": selecting.predict(wide[:3] / 2),
    }
    objects["optimizers"] = [
        wq.GaussNewton(2.0),
        wq.LBFGS(5),
        wq.SPSA(5),
        wq.NaturalGradient(0.1, 5),
        wq.Adam(lambda step: 0.1 / (1 + step), 3),
    ]
    data = {"X": X, "theta": THETA, "training": FRAME.to_numpy(), "inside": INSIDE.to_numpy()}
    data["conventions"] = with_conventions()
    wq.save({"objects": objects, "values": values, "selection": selection, **data}, path)


if __name__ == "__main__":
    main(sys.argv[1])
