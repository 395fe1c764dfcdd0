"""Model files."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris

import wideqnn as wq
from tests.helpers.folders import SAMPLES
from tests.helpers.reference import assert_close, random_case
from wideqnn._data.dataset import Layout
from wideqnn._data.new_rows import load_rows
from wideqnn._files import atomic_write
from wideqnn._storage.archive import VERSION
from wideqnn._storage.records import RECORDS

SAMPLE = SAMPLES / "version-1.wqnn"
KINDS = sorted(SAMPLES.glob("kinds-*.wqnn"))
THETA = np.array([0.4, -0.9, 1.3])
X = np.array([[0.3, -0.7]])


def again(obj, tmp_path):
    wq.save(obj, tmp_path / "model")
    return wq.load(tmp_path / "model")


@pytest.mark.parametrize("seed", range(20))
def test_a_random_network(seed, tmp_path):
    net = random_case(seed, noisy=True).network(norm=1.7, init=wq.Normal([0, 1, 2], 0.5))
    loaded = again(net, tmp_path)
    assert np.array_equal(loaded.jacobian(THETA, X), net.jacobian(THETA, X))
    assert np.array_equal(loaded.init(0), net.init(0))


def test_version_one_opens_whole():
    stored = wq.load(SAMPLE)
    for name in ("network", "copies", "mixture"):
        assert_close(stored[name](stored[f"{name} theta"], X), stored[f"{name} values"])
    rows = load_iris(as_frame=True).data[::15]
    families = ("InfiniteWidth", "QNN", "Mixture")
    for name in (family + task for family in families for task in ("Classifier", "Regressor")):
        call = (
            stored[name].predict if name.endswith("Regressor") else stored[name].decision_function
        )
        scaling = stored[name].features_.scaling
        is_inside = ((rows >= scaling.low - 1e-9) & (rows <= scaling.high + 1e-9)).all(axis=1)
        assert is_inside.sum() >= (5 if name.startswith("Infinite") else len(rows))
        assert_close(call(rows)[is_inside], stored[f"{name} values"][is_inside], 1e-8)
    assert stored["QNNClassifier"].classes_.tolist() == ["setosa", "versicolor", "virginica"]
    assert stored["copies"].network.infinite_width().num_qubits > 4


def assert_gives_its_values(stored):
    """`tests/samples/make.py` says what the sample holds."""
    objects = stored["objects"]
    values = stored["values"]
    assert_close(wq.Network(objects["circuit"])(stored["theta"], stored["X"]), values["circuit"])
    assert_close(objects["forecast"].predict(stored["X"] / 2).mean, values["forecast"], 1e-8)
    for name in (name for name, own in objects.items() if isinstance(own, wq.Model)):
        assert_close(objects[name](objects[name].init(0), stored["X"]), values[name])
    frame = pd.DataFrame(stored["inside"], columns=["b", "same", "a"])
    estimators = {name: own for name, own in objects.items() if hasattr(own, "fit")}
    estimators.pop("coded", None)
    assert len({type(own) for own in estimators.values()}) >= 6
    for name, estimator in estimators.items():
        rows = stored["inside"] if name == "command" else frame[["a", "b", "same"]]
        if hasattr(estimator, "classes_"):
            assert estimator.predict(rows).tolist() == values[f"{name} labels"].tolist()
            assert_close(estimator.decision_function(rows), values[f"{name} scores"], 1e-8)
            assert_close(estimator.predict_proba(rows), values[name], 1e-8)
        else:
            np.testing.assert_allclose(estimator.predict(rows), values[name], 1e-8, 1e-8)


@pytest.mark.parametrize("path", KINDS, ids=lambda path: path.stem)
def test_every_kind_of_every_version_opens_whole_and_can_be_saved_again(path, tmp_path):
    stored = wq.load(path)
    assert_gives_its_values(stored)
    assert_gives_its_values(again(stored, tmp_path))
    assert stored["objects"]["command"].table_places_ == [1, 2, 3, 4]
    assert stored["objects"]["listed"].budget.memory == 1e8
    assert stored["objects"]["listed"].weight_names == ["u", "v"]


def test_the_newest_sample_holds_every_estimator_and_record():
    with zipfile.ZipFile(KINDS[-1]) as archive:
        manifest = archive.read("manifest.json").decode()
    assert [
        name for name in [*wq.estimators.__all__, *RECORDS] if f'"{name}"' not in manifest
    ] == []
    stored = wq.load(KINDS[-1])
    rows = pd.DataFrame({"a": [0.1, None], "colour": ["?", "g"]})
    with pytest.warns(wq.DataWarning):
        assert_close(stored["objects"]["coded"].predict(rows), stored["values"]["coded"], 1e-8)
    assert stored["objects"]["tolerant"].tolerance == 0.01
    selection = stored["selection"]
    assert_close(selection["selecting"].predict(selection["rows"]), selection["values"], 1e-8)
    assert [optimizer.steps for optimizer in stored["objects"]["optimizers"][1:]] == [5, 5, 5, 3]


def test_the_newest_sample_reads_a_file_as_its_training_file_was_read(tmp_path):
    stored = wq.load(KINDS[-1])["conventions"]
    (tmp_path / "new.csv").write_text(stored["file"], "cp1252")
    rows, _ = load_rows(str(tmp_path / "new.csv"), stored["model"], Layout())
    assert_close(stored["model"].predict(rows), stored["values"], 1e-8)


def test_version_one_saturates_where_its_file_holds_the_training_rows():
    stored = wq.load(KINDS[0])
    training = pd.DataFrame(stored["training"], columns=["b", "same", "a"])
    far = 5 * (training - training.mean()) + training.mean()
    clipped = far.clip(training.min(), training.max(), axis=1)
    for name in ("named", "two targets", "infinite"):
        assert_close(
            stored["objects"][name].outputs(far), stored["objects"][name].outputs(clipped), 1e-9
        )


def test_a_forecast_keeps_its_columns(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (9, 2)), columns=["age", "mass"])
    forecast = wq.Forecast(wq.Network(wq.circuits.brickwork(8, 2, 2)), frame, frame["age"])
    swapped = frame[["mass", "age"]]
    assert_close(again(forecast, tmp_path).predict(swapped).mean, forecast.predict(frame).mean)


def test_a_channel_on_two_qubits(tmp_path):
    circuit = wq.circuits.brickwork(2, 1, 2)
    circuit.kraus([0.9**0.5 * np.eye(4), 0.1**0.5 * np.kron([[0, 1], [1, 0]], np.eye(2))], [0, 1])
    net = wq.Network(circuit)
    assert_close(again(net, tmp_path)(THETA[:2], X), net(THETA[:2], X))


def test_an_estimator_keeps_its_coding_and_drops_what_is_code(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=30), "colour": rng.choice(list("rgb"), 30)})
    model = wq.estimators.QNNClassifier(
        lambda inputs: wq.circuits.brickwork(8, 2, inputs),
        input_scale=0.3,
        optimizer=wq.Adam(0.1, 5),
        random_state=np.random.RandomState(0),
        class_weight={0: 1, 1: 2},
    ).fit(frame, (frame["colour"] == "r") * 1)
    model.scratch_ = object()  # Only the fields that the class lists are stored.
    loaded = again(model, tmp_path)
    new = pd.DataFrame({"colour": ["g", None, "pink"], "size": [np.nan, 40.0, 0.1]})
    with pytest.warns(wq.DataWarning):
        assert_close(loaded.predict_proba(new), model.predict_proba(new))
    assert (loaded.random_state, loaded.class_weight) == (None, {0: 1, 1: 2})


def test_estimators_predict_the_same_in_a_new_process(tmp_path):
    rows, y = load_iris(return_X_y=True)
    names = ["InfiniteWidthClassifier", "QNNRegressor", "MixtureClassifier"]
    models = [
        getattr(wq.estimators, name)(input_scale=0.3).fit(rows[::3], y[::3]) for name in names
    ]
    wq.save(models, tmp_path / "model")
    code = (
        "import sys, wideqnn; "
        f"print([getattr(model, 'predict_proba', model.predict)({rows[1::20].tolist()}).tolist() "
        "for model in wideqnn.load(sys.argv[1])])"
    )
    printed = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "model"], capture_output=True, check=True
    ).stdout
    for values, model in zip(json.loads(printed), models, strict=True):
        assert_close(values, getattr(model, "predict_proba", model.predict)(rows[1::20]), 1e-12)


def rewritten(path, change=lambda manifest: None, compression=zipfile.ZIP_STORED, members=()):
    with zipfile.ZipFile(SAMPLE) as source, zipfile.ZipFile(path, "w", compression) as target:
        manifest = json.loads(source.read("manifest.json"))
        change(manifest)
        members = {"manifest.json": json.dumps(manifest)} | dict(members)
        for name in source.namelist():
            target.writestr(name, members.get(name) or source.read(name))
    return path


def test_a_file_that_cannot_be_read_gets_a_clear_error(tmp_path):
    def narrow(manifest):
        manifest["object"]["fields"]["network"]["fields"]["circuit"]["fields"]["num_qubits"] = 1

    (tmp_path / "cut").write_bytes(SAMPLE.read_bytes()[:5000])
    for path, message in (
        (tmp_path / "missing", "No such file"),
        (tmp_path / "cut", "damaged"),
        (
            rewritten(tmp_path / "newer", lambda manifest: manifest.update(version=VERSION + 1)),
            "newer wideqnn",
        ),
        (rewritten(tmp_path / "packed", compression=zipfile.ZIP_DEFLATED), "compressed"),
        (rewritten(tmp_path / "narrow", narrow), "out of range"),
    ):
        with pytest.raises(wq.InputError, match=message):
            wq.load(path)


def setting(place, value):
    """A change to the field that these dotted names lead to."""

    def change(manifest):
        *outer, last = place.split(".")
        fields = manifest["object"]["fields"]
        for name in outer:
            fields = fields[name]["fields"]
        fields[last] = value(fields[last]) if callable(value) else value

    return change


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("network.circuit.num_qubits", 10**12, "unused qubits"),
        ("network.circuit.weights", 10**8, "unused qubits"),
        (
            "network.circuit.definitions",
            lambda own: own + [["prepare_state", [24, 1]]] * 99,
            "large",
        ),
        ("network.circuit.seamless", ["brickwork", 9, 10**7, 2], "period"),
        ("network.init", {"type": "os.system", "fields": {"command": "ls"}}, "damaged"),
        ("QNNRegressor.fitted.theta_", [[0.1]], "theta_"),
        ("QNNRegressor.fitted.n_features_in_", 3, "standardiser_"),
        ("QNNRegressor.fitted.target_mean_", [1, 2, 3, 4, 5], "target_"),
        ("MixtureClassifier.fitted.model_.experts", 10**6, "theta_"),
        ("InfiniteWidthClassifier.fitted.classes_.items", ["one"], "classes_"),
    ],
)
def test_sizes_and_shapes_are_checked(place, value, message, tmp_path):
    with pytest.raises(wq.InputError, match=message):
        wq.load(rewritten(tmp_path / "model", setting(place, value)))


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(wq.InputError, match="unused qubits"):
        wq.save(wq.Circuit(10**8), tmp_path / "model")


def test_members_that_claim_too_much(tmp_path):
    huge = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        huge, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    )
    for members, compression, message in (
        ({"0.npy": huge.getvalue()}, zipfile.ZIP_STORED, "not as long"),
        ({"0.npy": bytes(10**7)}, zipfile.ZIP_DEFLATED, "compressed"),
        ({"manifest.json": "[" * 10**6}, zipfile.ZIP_STORED, "recursion|Stack overflow"),
    ):
        with pytest.raises(wq.InputError, match=message):
            wq.load(rewritten(tmp_path / "model", compression=compression, members=members))


def test_a_pickle_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    file = io.BytesIO()
    np.save(file, np.array([Trap()]))
    data = file.getvalue()
    header = data.index(b"\n") + 1
    count = len(data) // 8  # padded to the length that its header gives, to pass that check
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "|O", "fortran_order": False, "shape": (count,)}
    )
    member = file.getvalue() + data[header:].ljust(8 * count)
    with pytest.raises(wq.InputError, match="allow_pickle"):
        wq.load(rewritten(tmp_path / "model", members={"0.npy": member}))
    assert not (tmp_path / "ran").exists()


@settings(max_examples=40)
@given(st.integers(0, SAMPLE.stat().st_size - 1 if SAMPLE.exists() else 0), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_harmless(tmp_path_factory, place, flip):
    data, path = bytearray(SAMPLE.read_bytes()), tmp_path_factory.mktemp("flipped") / "model"
    data[place] ^= flip
    path.write_bytes(data)
    try:
        stored = wq.load(path)
    except wq.InputError:
        return
    assert_close(stored["network"](stored["network theta"], X), stored["network values"])


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    wq.save({"theta": THETA}, tmp_path / "model")
    with pytest.raises(wq.InputError, match="function cannot be saved"):
        wq.save({"call": full}, tmp_path / "model")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(wq.InputError, match="No space left"):
        wq.save({"theta": 2 * THETA}, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert_close(wq.load(tmp_path / "model")["theta"], THETA)


def test_a_save_removes_what_a_killed_one_left_but_not_what_a_live_one_writes(tmp_path):
    code = (
        "import os, sys; from wideqnn._files import atomic_write\n"
        "with atomic_write(sys.argv[1]) as file: os._exit(9)"
    )
    path = tmp_path / "model[1]"
    (tmp_path / "notes.partial").write_text("mine")
    subprocess.run([sys.executable, "-c", code, path], check=False)
    assert len(list(tmp_path.iterdir())) == 2
    with atomic_write(path) as live:
        wq.save({"theta": THETA}, path)
        live.write(b"the later one")
    assert sorted(own.name for own in tmp_path.iterdir()) == ["model[1]", "notes.partial"]
    assert path.read_bytes() == b"the later one"
