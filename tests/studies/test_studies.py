"""Studies write their tables, survive a kill, and do not depend on where they run."""

import shutil
import subprocess
import sys
import time

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import wideqnn as wq


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    return folder, wq.study_gaussian(folder, quick=True)


def copy_most_of(finished, folder):
    """A study that lacks every third part. Returns how many it has."""
    ignored = shutil.ignore_patterns("*.csv", "*.png")
    shutil.copytree(finished, folder, ignore=ignored, dirs_exist_ok=True)
    parts = sorted(folder.glob("parts/*.json"))
    for part in parts[::3]:
        part.unlink()
    return len(parts) - len(parts[::3])


def wait_for_parts(folder, count, alive):
    while len(list(folder.glob("parts/*.json"))) < count:
        assert alive()
        time.sleep(0.02)


def test_the_gaussian_study(local):
    folder, study = local
    exponents = study.exponents.set_index(["family", "quantity", "stage"])["exponent"]
    assert exponents["chain", "linear gap", "infinite"] == pytest.approx(-1, abs=0.3)
    assert exponents["lattice", "coupling mismatch", "early"] == pytest.approx(-0.5, abs=0.15)
    assert exponents["global", "W1", "start"] > 0
    assert len(pd.read_csv(folder / "results.csv")) == len(study.results)
    assert {path.name for path in folder.glob("*.png")} == {
        "distance.png",
        "laziness.png",
        "bounds.png",
        "depth.png",
    }


def test_lattices_of_growing_depth_agree_with_a_wider_exact_one(local):
    rows = local[1].results.query("family == 'deep lattice' and layers == 4").set_index("quantity")
    wider = wq.Network(wq.circuits.lattice(12, 12, 4, 4), norm=12)
    exact = wider.kernels([[0.0] * 4], method="exact").covariance.item()
    variance, stderr = rows.loc["variance per qubit", ["value", "stderr"]]
    assert abs(variance - exact) <= 4 * stderr + 1e-12
    cones = wider.light_cones()
    width = rows.loc["qubits for A6", "value"]
    ratio = width * (cones.future * cones.past) ** 2 / (width * variance) ** 1.5
    assert ratio == pytest.approx(1)
    assert local[1].exponents.query("family == 'deep lattice'")["exponent"].item() < -0.5


def test_the_mean_field_study(tmp_path):
    exponents = wq.study_meanfield(tmp_path, quick=True).exponents
    early = exponents.query("target == 'all' and time == 1").set_index("quantity")["exponent"]
    assert early["variance"] == pytest.approx(-1, abs=0.2)
    assert early["loss"] == pytest.approx(0, abs=0.1)
    drifts = exponents.query("experiment == 'regimes'").set_index("quantity")["exponent"]
    assert drifts["drift of the NTK"] < -0.7 < -0.3 < drifts["drift of M"]


def test_a_killed_study_resumes_to_the_same_result(local, tmp_path):
    done = copy_most_of(local[0], tmp_path)
    command = [sys.executable, "-m", "wideqnn", "study", "gaussian", "--quick", "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_for_parts(tmp_path, done + 2, lambda: process.poll() is None)
        process.kill()
    assert not (tmp_path / "results.csv").exists()
    pd.testing.assert_frame_equal(wq.study_gaussian(tmp_path, quick=True).results, local[1].results)


def test_a_cluster_gives_the_same_result_though_a_worker_is_killed(local, tmp_path):
    import os
    from concurrent.futures import ThreadPoolExecutor

    import psutil

    done = copy_most_of(local[0], tmp_path)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        victim = min(client.run(os.getpid).values())
        study = pool.submit(wq.study_gaussian, tmp_path, quick=True, client=client)
        wait_for_parts(tmp_path, done + 1, lambda: not study.done())
        psutil.Process(victim).kill()
        pd.testing.assert_frame_equal(study.result().results, local[1].results)


def test_a_folder_that_holds_anything_else_is_refused(local, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(wq.InputError, match="not empty"):
        wq.study_gaussian(tmp_path, quick=True)
    with pytest.raises(wq.InputError, match="other settings"):
        wq.study_gaussian(local[0], quick=True, seed=1)
    assert (tmp_path / "results.csv").read_text() == "mine"
