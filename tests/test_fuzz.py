"""Mutated observables, OpenQASM, tables and model files must each give a result or an `InputError`.

`python -m tests.test_fuzz qasm 0 10000` tries that range of seeds in a child process, within 2 GB
and 10 s an input. The other kinds are `observable`, `table`, `arff` and `model`, which is best
run with NUMBA_BOUNDSCHECK=1. The suite tries the first few of each.
"""

import io
import json
import math
import multiprocessing
import random
import re
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import wideqnn as wq
from tests.helpers.folders import SAMPLES
from wideqnn._data.dataset import Layout, read_tables
from wideqnn._data.new_rows import load_rows
from wideqnn._data.preparation import prepare

MOST_BYTES, MOST_SECONDS = 2 * 10**9, 10
# A short text may rightly ask for millions of gates, so the reader is given a budget.
BUDGET = wq.Budget(memory=1e7, operations=1e8)

OBSERVABLES = ["Z0", "X3 Z1", "I", "Y0Z1X2", "I2 Y3", ""]
PROGRAMS = [
    """OPENQASM 2.0; include "qelib1.inc"; qreg q[3]; qreg r[3]; creg c[3]; opaque o(a) b;
    gate g(a, b) s, t { rx(a * b / 2) s; cx s, t; barrier s; u3(sin(a), -pi, b ^ 2) t; }
    g(1, 2.5e-1) q[0], r[1]; h q; cx q, r; reset r[2]; // a note
    c3x q[0], q[1], q[2], r[0]; measure q -> c;""",
    """OPENQASM 3; include "stdgates.inc"; input float[64] w; input array[float[64], 2] x;
    const int n = 3; qubit[n] q; bit[n] c; float half = w / 2; /* a note */
    for int i in [0:n - 1] { ry(half * i + x[i % 2]) q[i]; for int j in {0, 2} rz(w ** 2) q[j]; }
    ctrl @ inv @ pow(2) @ rx(x[1]) q[0], q[1]; negctrl(2) @ x q[0], q[1], q[n / 2 + 1];
    gphase(w); h q[0:2:2]; sx q[{1, -1}]; delay[10ns] q; c[0] = measure q[0];""",
    """input angle a; input float _x_0_; input float _x_1_;
    gate inner(t) u { ry(arctan(t)) u; gphase(t); }
    gate outer(t, k) u, v { pow(k) @ inner(t) u; ctrl @ inner(-t) u, v; }
    outer(a * _x_0_, 2) $0, $2; inv @ outer(exp(_x_1_), 3) $1, $0; reset $1; measure $2;""",
]
ODD_WORDS = [
    *"0 -1 1.5 1e9 1e999 1e-320 99 40000 9999999 99999999999 1_ 0b2 0x2 ** ^ : { } $0 $99999999".split(),
    *"² ٣ π true im nan inf /* */ ' \" @ # if def let box nop floor float int qubit".split(),
    *[
        "9" * 5000,
        "$" + "0" * 5000,
        "(" * 200,
        "1+" * 2000,
        "\0",
        "\n",
        "\xa0",
        "\ud800",
        "pow(9999) @",
    ],
]
ODD_VALUES = [
    *[None, True, 0, -1, 1, 2, 3, 24, 1000, 10**6, 10**8, 10**12, 10**400, 0.5, 1e-300, 1e300],
    *[math.nan, math.inf, "", "a", "Z" * 40, [], [0], [[]], [24, True], {}],
]
ODD_CELLS = [
    *"? NA nan inf 1e999 -1e308 1e-320 1,5 1.000 007 -0 5% $3 $ % # #N/A True u U 2020-01-01".split(),
    *'" \' "a" \'a { } {9 {0 @data \\ id label 1:2 ² ٣ . - e -9999'.split(),
    *["", " ", "\t", "\n", "\r", "\0", "\ud800", "9" * 5000, "a b" * 3000, "1 000", "'" * 999],
]
ODD_COLUMNS = [
    *[[0.5, 1.5, math.nan], [1.0, math.inf], [True, False], [True, False, None], [2**62, 1]],
    *[[1e300, -1e300], [None], ["a", None], ["1", "2.5"], [[1], [2]], [{"a": 1}], [0.0, -0.0, 1]],
    *[[pd.Timestamp(2020, 1, day) for day in (1, 2)], [pd.Timedelta(1), None], [b"a", b"b"]],
]
ODD_LAYOUTS = [
    *[Layout(target="2"), Layout(target="1"), Layout(drop=["2", "3"]), Layout(keep=["1", "3"])],
    *[Layout(task="classification", target="2"), Layout(task="regression"), Layout(decimal=",")],
    *[Layout(header=True), Layout(header=False)],
]
ARFF_HEADER = """% A note
@relation things
@attribute id string
@attribute 'the size' numeric
@attribute price integer [0, 9]
@attribute colour {r, 'g', "b"}
@attribute label {u,v}
@data
"""
ODD_ENTRIES = [0, -1, -2, 1, 2, 3, 5, 100, 2**31 - 1, 2**62, 0.5, 1e300, math.nan, math.inf]
DTYPES = ["i1", "i4", ">i8", "u8", "f2", "f4", ">f8", "c16", "?", "U3", "M8[s]", object]


def spliced(rng, items, pool):
    """A copy with a few items dropped, replaced, inserted or repeated."""
    items = list(items)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start = rng.randrange(len(items) + 1)
        span, new = items[start : start + rng.choice([0, 1, 1, 1, 6])], [rng.choice(pool)]
        items[start : start + len(span)] = rng.choice([[], new, new, span * rng.choice([2, 50])])
    return items


def evaluate(model):
    if model.num_weights + model.num_inputs + model.num_outputs > 10**5:
        return "loaded"  # theta alone would be the caller's own large array
    theta, X = np.full(model.num_weights, 0.3), np.full((2, model.num_inputs), 0.5)
    assert len(model(theta, X)) == 2
    if model.num_weights * model.num_outputs <= 10**6:
        assert model.jacobian(theta, X).shape[-1] == model.num_weights
    return "evaluated"


def observable(rng, folder):
    def text():
        return "".join(spliced(rng, rng.choice(OBSERVABLES), [*"XYZI0123z -*" * 4, *ODD_WORDS]))

    def one():
        match rng.randrange(5):
            case 0 | 1:
                return text()
            case 2:
                return {text(): rng.choice([1.5, 1j, *ODD_VALUES]), rng.choice(["Z0", 0, None]): 1}
            case 3:
                return {text(): 1.5, "Z0": -1}
        qubits = rng.choice(
            [None, [3, 0], spliced(rng, [3, 0], ODD_VALUES), rng.choice(ODD_VALUES)]
        )
        return wq.Projector(rng.choice(["01", "01", text()]), qubits)

    given = rng.choice([one, one, lambda: [one(), one()], lambda: [one(), rng.choice(ODD_VALUES)]])
    return evaluate(wq.Network(wq.circuits.brickwork(4, 2, 1), given(), budget=BUDGET))


def qasm(rng, folder):
    program = rng.choice(PROGRAMS)
    words = re.findall(r"\$?[\w.]+|\*\*|->|//.*\n|\S", program)
    match rng.randrange(4):
        case 0:  # whole statements, which keeps the syntax sound
            pool = re.findall(r"[^;{}]*;", "".join(PROGRAMS))
            words = spliced(rng, re.findall(r"[^;]*;", program), pool)
        case 1 | 2:  # a number for a number, or a name for a name
            is_kind = rng.choice([str.isdigit, str.isidentifier])
            places = [place for place, word in enumerate(words) if is_kind(word)]
            for place in rng.choices(places, k=rng.choice([1, 1, 2])):
                words[place] = rng.choice(
                    [*filter(is_kind, words + ODD_WORDS), "-1", "0.5", "1e999"]
                )
        case _:
            words = spliced(rng, words, words + ODD_WORDS)
    source = " ".join(words)
    if rng.random() < 0.5:
        (folder / "circuit.qasm").write_bytes(source.encode(errors="surrogatepass"))
        source = folder / "circuit.qasm"
    return evaluate(wq.from_qasm(source, "x" if "input" in program else (), budget=BUDGET))


@cache
def model_files():
    """The members of a file for each kind of object."""
    circuit = wq.Circuit(4, ["a", "b"], 2)
    circuit.prepare_state([1.0, *circuit.inputs], [0, 1], normalize=True)
    circuit.unitary(np.eye(4)[[1, 2, 3, 0]], [1, 2])
    circuit.pauli_rotation(np.sin(circuit.weights[0]) * circuit.weights[1], "XYZ", [0, 2, 3])
    noisy = wq.circuits.brickwork(4, 2, 2).with_noise(depolarize=0.1, amplitude_damp=0.2)
    listed = [{"Z0": 1.0, "X1 Y2": 0.5, "I": 2.0}, wq.Projector("01", [3, 1])]
    objects = [circuit] + [
        wq.Network(own, listed, strategy=wq.Strategy(engine=engine))
        for own, engine in ((circuit, "dense"), (noisy, "dense"), (noisy, "pauli"))
    ]
    stored = wq.load(SAMPLES / "version-1.wqnn")
    objects += [own for own in stored.values() if not isinstance(own, np.ndarray)]
    frame = pd.DataFrame({"size": np.linspace(0, 1, 12), "colour": list("rgb") * 4})
    small = wq.estimators.InfiniteWidthClassifier(qubits=4, layers=2, input_scale=0.3)
    objects.append(small.fit(frame, frame["size"] > 0.3))
    files = []
    with tempfile.TemporaryDirectory() as folder:
        for own in objects:
            wq.save(own, Path(folder, "model"))
            with zipfile.ZipFile(Path(folder, "model")) as archive:
                files.append({name: archive.read(name) for name in archive.namelist()})
    with zipfile.ZipFile(SAMPLES / "version-1.wqnn") as archive:
        files.append({name: archive.read(name) for name in archive.namelist()})
    return files


def slots(value):
    """Each (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if key != "functions":  # a long list of names, which would take most of the draws
                yield from slots(value[key])


def mutated_json(rng, data):
    manifest = json.loads(data)
    places = list(slots(manifest))
    (container, key), (other, other_key) = rng.choice(places), rng.choice(places)
    match rng.randrange(8):
        case 0:
            del container[key]
        case 1:
            container[key], other[other_key] = json.loads(
                json.dumps([other[other_key], container[key]])
            )
        case 2 | 3 | 4:
            container, key = rng.choice(
                [(c, k) for c, k in places if isinstance(c[k], int | float)]
            )
            container[key] = rng.choice([container[key] + 1, container[key] - 1, *ODD_VALUES[:18]])
        case _:
            container[key] = rng.choice(ODD_VALUES)
    return json.dumps(manifest).encode()


def mutated_array(rng, data):
    array, file = np.load(io.BytesIO(data)), io.BytesIO()
    column = array
    while column.dtype.names:
        column = column[rng.choice(column.dtype.names)]
    match rng.randrange(8) if column.size and column.ndim and column.dtype.kind in "if" else 0:
        case 0:  # the header
            shape = rng.choice([(10**12,), (10**9, 0), (), (array.size, 1), (-1,)])
            header = np.lib.format.header_data_from_array_1_0(array) | {"shape": shape}
            np.lib.format.write_array_header_1_0(file, header | rng.choice([{}, {"descr": "<U0"}]))
            return file.getvalue() + rng.choice([b"", array.tobytes()])
        case 1:
            array = column.astype(rng.choice(DTYPES))
        case 2 | 3:
            axis = rng.randrange(array.ndim)
            kept = spliced(rng, range(array.shape[axis]), [0])
            array = rng.choice([array.take(kept, axis), np.flip(array, axis), array.T, array[:0]])
        case _:
            entry = rng.choice([*ODD_ENTRIES, *[column.flat[rng.randrange(column.size)]] * 5])
            column.flat[rng.randrange(column.size)] = np.array(entry).astype(column.dtype)
    np.save(file, array)
    return file.getvalue()


def model(rng, folder):
    members, path = dict(rng.choice(model_files())), folder / "model.wqnn"
    name = rng.choice(["manifest.json", rng.choice(list(members))])
    members[name] = (mutated_array if name.endswith(".npy") else mutated_json)(rng, members[name])
    with zipfile.ZipFile(path, "w") as archive:  # with true checksums
        for name, data in members.items():
            archive.writestr(name, data)
    if rng.random() < 0.05:
        path.write_bytes(bytes(spliced(rng, path.read_bytes(), range(256))))
    return use(wq.load(path))


def use(loaded):
    if isinstance(loaded, dict):
        return max(map(use, loaded.values()), key=len, default="loaded")
    if isinstance(loaded, wq.Circuit):
        return evaluate(wq.Network(loaded, "Z0", budget=BUDGET))
    if isinstance(loaded, wq.Model):
        return evaluate(loaded)
    if not hasattr(loaded, "predict"):
        return "loaded"
    rows = np.full((2, loaded.n_features_in_), 0.5)
    assert len(loaded.predict(rows)) == len(getattr(loaded, "predict_proba", list)(rows)) == 2
    return "evaluated"


def table_cells(rng):
    """A header and rows that are sound."""
    rows = [["id", "size", "price", "colour", "label"]]
    for row in range(rng.choice([5, 12, 30])):
        size = rng.choice([f"{rng.gauss(0, 9):.2f}"] * 9 + ["?"])
        rows.append([f"r{row}", size, str(rng.randrange(9)), rng.choice("rgb"), "uv"[row % 2]])
    return rows


def mutated_text(rng, rows, delimiter):
    if rng.random() < 0.2:
        column = rng.randrange(len(rows[0]))
        cells = rng.choices(ODD_CELLS, k=rng.choice([1, 2, 3]))
        rows = [[*row[:column], rng.choice(cells), *row[column + 1 :]] for row in rows]
    if rng.random() < 0.3:
        rows = spliced(rng, rows, [*rows, [], *([cell] for cell in ODD_CELLS)]) or [[]]
    for _ in range(rng.choice([0, 1, 1, 3])):
        place = rng.randrange(len(rows))
        rows[place] = list(rows[place])
        if rng.random() < 0.7 and rows[place]:
            rows[place][rng.randrange(len(rows[place]))] = rng.choice(ODD_CELLS)
        else:
            rows[place] = spliced(rng, rows[place], ODD_CELLS)
    return "\n".join(map(delimiter.join, rows))


def use_table(rng, path, content):
    """Read a table as the commands do, to train on, to test on and to predict."""
    if rng.random() < 0.1:
        content = bytes(spliced(rng, content, range(256)))
    path.write_bytes(content)
    layout = rng.choice([Layout()] * 6 + ODD_LAYOUTS)
    train, test, _ = read_tables(str(path), rng.choice([None, str(path)]), layout)
    test = test or train
    rescale = rng.random() < 0.8
    prepared = prepare(train.frame, train.y, task=train.task, keep=train.keep, rescale=rescale)
    features = prepared.features
    fitted = SimpleNamespace(
        features_=features, target_=prepared.target, table_places_=train.places, keep=train.keep
    )
    new = load_rows(str(path), fitted, layout)[0]
    features.notes_on_range(new)
    for rows in (prepared.train, prepared.rows(test.frame, test.y)):
        assert rows.X.shape == (len(rows.targets), features.num_inputs)
        assert np.isfinite(rows.X).all()
    assert np.isfinite(features(new)).all()
    return "evaluated"


def table(rng, folder):
    rows = table_cells(rng)
    suffix = rng.choice(["csv"] * 6 + ["xlsx", "parquet", "npz", "json"])
    if suffix == "csv":
        text = mutated_text(rng, rows[rng.randrange(2) :], rng.choice([*",,;\t| ", "  "]))
        content = text.encode(rng.choice(["utf-8"] * 5 + ["utf-16"]), "surrogatepass")
        return use_table(rng, folder / "table.csv", content)
    frame = pd.DataFrame(rows[1:], columns=rows[0]).astype({"price": int})
    odd = rng.choice(ODD_COLUMNS)
    frame[rng.choice(rows[0])] = pd.Series([rng.choice(odd) for _ in rows[1:]])
    file = io.BytesIO()
    if suffix == "npz":
        np.savez(file, X=frame[["price"]].to_numpy(), y=frame["label"].to_numpy())
    else:
        getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(file)
    return use_table(rng, folder / f"table.{suffix}", file.getvalue())


def arff(rng, folder):
    header = re.findall(r"\w+|\W", ARFF_HEADER)
    if rng.random() < 0.4:
        header = spliced(rng, header, header + ODD_CELLS)
    rows = table_cells(rng)[1:]
    if is_sparse := rng.random() < 0.3:
        rows = [[f"{index} {cell}" for index, cell in enumerate(row)] for row in rows]
    lines = mutated_text(rng, rows, ",").split("\n")
    text = "".join(header) + "\n".join(f"{{{line}}}" if is_sparse else line for line in lines)
    return use_table(rng, folder / "table.arff", text.encode(errors="surrogatepass"))


KINDS = {kind.__name__: kind for kind in (observable, qasm, model, table, arff)}


def run(kind, seed, folder):
    try:
        with warnings.catch_warnings(action="ignore"):  # huge numbers may overflow
            return KINDS[kind](random.Random(seed), folder)
    except wq.InputError as error:
        if isinstance(error.__context__, MemoryError):
            raise
        return "refused"


@pytest.mark.parametrize(
    ("kind", "count"),
    [("observable", 150), ("qasm", 100), ("model", 80), ("table", 100), ("arff", 100)],
)
def test_a_slice(kind, count, tmp_path):
    outcomes = Counter(run(kind, seed, tmp_path) for seed in range(count))
    assert min(outcomes["evaluated"], outcomes["refused"]) >= count / 10


def serve(kind, folder, pipe):
    import resource

    wq.set_threads(1)
    warnings.simplefilter("ignore")
    for members in model_files():  # compile before the clock starts
        with zipfile.ZipFile(folder / "model.wqnn", "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        use(wq.load(folder / "model.wqnn"))
    for qubits in (2, 16):
        dense = wq.Strategy(engine="dense", tile_size=qubits)
        use(wq.Network(wq.circuits.brickwork(qubits, 2, 2), strategy=dense))
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    pipe.send("ready")
    while True:
        seed = pipe.recv()
        try:
            pipe.send(run(kind, seed, folder))
        except Exception:
            print(f"Seed {seed}:\n{traceback.format_exc(limit=-3)[-1500:]}", flush=True)
            pipe.send("failed")


def run_capped(kind, seeds, folder):
    """Each seed's outcome. A child that crashes or overruns is replaced."""
    context, seeds = multiprocessing.get_context("spawn"), list(seeds)[::-1]
    while seeds:
        pipe, theirs = context.Pipe()
        child = context.Process(target=serve, args=(kind, folder, theirs))
        child.start()
        theirs.close()
        pipe.recv()
        try:
            while seeds:
                pipe.send(seed := seeds.pop())
                if not pipe.poll(MOST_SECONDS):
                    raise TimeoutError
                yield pipe.recv()
        except (TimeoutError, EOFError) as error:
            print(
                f"Seed {seed}: {'a crash' if isinstance(error, EOFError) else 'too slow'}",
                flush=True,
            )
            yield "failed"
        finally:
            child.kill()
            child.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        outcomes = Counter(run_capped(sys.argv[1], range(*map(int, sys.argv[2:])), Path(folder)))
    print(dict(outcomes))
    sys.exit(outcomes["failed"] > 0)
