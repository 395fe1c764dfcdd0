import json
import subprocess
import sys

import numpy as np
import pytest

import wideqnn as wq
from wideqnn._cli.app import main


@pytest.fixture
def run(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["wideqnn", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call


def test_the_main_job_in_a_process_of_its_own():
    command = [
        sys.executable,
        "-m",
        "wideqnn",
        "forecast",
        "breast_cancer",
        "--qubits",
        "1000",
        "--json",
    ]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (report["train_rows"], report["test_rows"], report["qubits"]) == (427, 142, 1000)
    assert report["test_accuracy"] > report["rbf_accuracy"] - 0.02 > 0.9
    assert report["trusted"]


def test_the_summary_has_the_answer_first_and_symbols_only_on_request(run):
    options = ["--qubits", 4, "--input-scale", 0.5, "--loss", "squared", "--time-budget", 0.5]
    code, out, _ = run("forecast", "iris", *options)
    text = " ".join(out.split())
    assert code == 0
    assert text.startswith("Test accuracy 0.9")
    for phrase in (
        "by real training",
        "between seeds",
        "standard error",
        "majority class",
        "RBF",
        "random forest",
        "95% interval",
        "balanced accuracy",
        "Confusion",
        "No forecast was made",
        "classification, 3 classes",
        "mean squared error)",
    ):
        assert phrase in text
    assert "|N|" not in text
    verbose = run("forecast", "iris", "--qubits", 100, "--time-budget", 0.1, "--verbose")[1]
    assert "up to 20 weights (|N|)" in " ".join(verbose.split())


def test_regression(run):
    report = json.loads(run("forecast", "diabetes", "--json")[1])
    assert report["ensemble_r2"] > report["test_r2"] > report["linear_r2"] - 0.05 > 0.3
    assert report["trusted"]


def test_the_settings_come_from_training_rows_alone_and_reproduce_the_score(run, tmp_path):
    rng = np.random.default_rng(0)
    tables = rng.normal(5, 3, (3, 60, 3))
    tables[..., 2] = np.sin(tables[..., 0] / 3 - 1.5) + 0.3 * rng.normal(size=(3, 60))
    for index, table in enumerate(tables):
        np.savetxt(tmp_path / f"{index}.csv", table, delimiter=",")
    first, second = (
        json.loads(
            run(
                "forecast",
                tmp_path / "0.csv",
                "--test",
                tmp_path / f"{index}.csv",
                "--qubits",
                100,
                "--json",
            )[1]
        )
        for index in (1, 2)
    )
    assert all(
        first[key] == second[key] for key in ("input_scale", "steps", "learning_rate", "norm")
    )

    tables[1, :, :2] = tables[1, :, :2].clip(tables[0, :, :2].min(0), tables[0, :, :2].max(0))
    train, test = (tables[:2] - tables[0].mean(axis=0)) / tables[0].std(axis=0)
    net = wq.Network(wq.circuits.brickwork(100, 4, 2), norm=first["norm"])
    descent = wq.GaussNewton(first["learning_rate"] * first["steps"])
    X = first["input_scale"] * train[:, :2]
    theta = wq.train(net, X, train[:, 2], net.init(seed=0, size=2), descent).theta
    error = np.mean((net(theta, first["input_scale"] * test[:, :2]) - test[:, 2]) ** 2)
    assert 1 - error / test[:, 2].var() == pytest.approx(first["test_r2"], abs=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.csv"], "There is no file nowhere.csv"),
        (["iris", "--target", "[red]colour"], "no column '[red]colour'"),
        (["wine", "--layers", 30, "--memory", 0.1], "--memory GB"),
    ],
)
def test_an_error_is_its_message_alone(run, arguments, message):
    code, out, err = run("forecast", *arguments)
    assert (code, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


@pytest.mark.parametrize("option", ["--target", "--groups", "--order"])
def test_a_second_column_is_not_silently_left_among_the_features(run, option):
    code, _, err = run("forecast", "iris", option, 1, option, 2)
    assert code == 2
    assert f"{option} takes one column" in err


def test_help_loads_no_numerical_library():
    code = "import sys, wideqnn._cli.app; print({'numpy', 'numba', 'scipy'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "set()\n"
    )


SCRIPT = """
import wideqnn as wq
from qiskit.circuit import library
print("noise on standard output")
def family(features):
    return wq.circuits.lattice(4, 4, 2, features)
per_class = wq.Network(wq.circuits.brickwork(6, 2, 4), [{"Z0": 1}, {"Z2": 1}, {"Z4": 1}])
qiskit = library.z_feature_map(4, reps=1).compose(library.real_amplitudes(4, reps=1))
"""


@pytest.mark.parametrize(
    ("name", "qubits"),
    [("model.py:family", 16), ("model.py:per_class", 6), ("model.py:qiskit", 4), ("model.qasm", 8)],
)
def test_a_users_own_circuit(run, tmp_path, name, qubits):
    (tmp_path / "model.py").write_text(SCRIPT)
    (tmp_path / "model.qasm").write_text(wq.circuits.brickwork(8, 2, 4).to_qasm())
    report = json.loads(run("forecast", "iris", "--circuit", tmp_path / name, "--json")[1])
    assert report["qubits"] == qubits
    assert report["test_accuracy"] > 0.6
    code, _, err = run("forecast", "wine", "--circuit", tmp_path / "model.qasm")
    assert (code, "reads 4 inputs, but the data has 13" in err) == (2, True)


def test_diagnose(run, tmp_path):
    report = json.loads(run("diagnose", "wine", "--json")[1])
    assert (len(report["findings"]), [f["name"] for f in report["findings"] if f["fired"]]) == (
        12,
        [],
    )
    assert report["trial_gap"] < 0.1
    (tmp_path / "idle.qasm").write_text(
        "input array[float, 4] x; input float w; qubit q; rx(x[0]) q; rz(w) q;"
    )
    code, out, _ = run("diagnose", "iris", "--circuit", tmp_path / "idle.qasm")
    assert (code, "1 of 1 weights have no gradient" in " ".join(out.split())) == (0, True)


@pytest.mark.parametrize("kind", ["network", "infinite", "mixture"])
def test_train_then_predict_by_column_name(run, tmp_path, kind):
    rows = np.random.default_rng(0).normal(size=(80, 2))
    labels = np.where(rows[:, 0] > 0, "=1+1", "NA")
    (tmp_path / "data.csv").write_text(
        "\n".join(["a,b,label", *(f"{a},{b},{y}" for (a, b), y in zip(rows, labels, strict=True))])
    )
    (tmp_path / "new.csv").write_text("note;b;a\nfirst;0,1;1,5\nsecond;0,2;-1,5\n")
    options = [
        "--model",
        kind,
        "--out",
        tmp_path / "model",
        "--json",
        *["--qubits", 64] * (kind != "mixture"),
    ]
    assert json.loads(run("train", tmp_path / "data.csv", *options)[1])["test_accuracy"] >= 0.9
    table = [
        line.split(",")
        for line in run("predict", tmp_path / "model", tmp_path / "new.csv")[1].splitlines()
    ]
    assert [row[0] for row in table] == ["prediction", "'=1+1", "NA"]
    assert json.loads(run("predict", tmp_path / "model", tmp_path / "new.csv", "--json")[1])[
        "prediction"
    ] == ["=1+1", "NA"]
    assert "no column 'a'" in run("predict", tmp_path / "model", "iris")[2]


def test_nothing_but_a_model_or_a_page_is_overwritten(run, tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    for arguments in (["train", "iris", "--out"], ["forecast", "iris", "--report"]):
        assert run(*arguments, tmp_path / "data.csv")[0] == 2
    assert (tmp_path / "data.csv").read_text() == "mine"


def test_train_saves_the_network_that_forecast_answers_for(run, tmp_path):
    options = ["iris", "--qubits", 40, "--optimizer", "adam", "--steps", 30, "--batch-size", 16]
    options += ["--loss", "softmax", "--input-scale", 0.4, "--balanced", "--time-budget", 0.1]
    promise = json.loads(run("forecast", *options, "--json")[1])
    options += ["--out", tmp_path / "model"]
    delivered = json.loads(run("train", *options, "--json")[1])
    assert (promise["forecast_accuracy"], promise["optimizer"]) == (None, "Adam")
    assert promise["learning_rate_mse"] == promise["learning_rate"] == 0.02
    assert delivered["promised_accuracy"] == promise["trained_accuracy"] == promise["test_accuracy"]
    assert delivered["confusion"] == promise["confusion"]
    assert np.trace(delivered["confusion"]) / 38 == pytest.approx(delivered["test_accuracy"])
    assert wq.load(tmp_path / "model").optimizer_ == wq.Adam(0.02, 30, batch_size=16)
    text = " ".join(run("train", *options)[1].split())
    assert f"Expected {promise['test_accuracy']:.3f}" in text
    assert "column 'target': classification" in text
    assert "--optimizer does not apply" in run("train", *options, "--model", "infinite")[2]


def test_memory_that_runs_out_is_a_message(run, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("wideqnn._cli.forecast.open_request", fail)
    code, _, err = run("forecast", "iris")
    assert (code, "The memory ran out" in err) == (2, True)
