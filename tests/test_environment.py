"""Read-only installs, full disks and missing extras."""

import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numba
import numpy as np
import pytest

import wideqnn as wq
from wideqnn._backends.cpu import grid, pauli, sums, trigonometry
from wideqnn._cli import second_compiler
from wideqnn._storage.archive import is_model

resource = pytest.importorskip("resource")

X = np.linspace(-1, 1, 30)[:, None]
NET = wq.Network(wq.circuits.brickwork(200, 2, 1))
# It passes for one of the package's modules, and compiles much faster than they do.
SCRIPT = """
import resource, sys
from wideqnn._jit import compiled, hot

def twice(x):
    return 2 * x

twice.__module__ = "wideqnn._jit"
if "full" in sys.argv:
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
first, second = compiled(twice), hot(twice)
print(first(1), second(2), len(second.stats.cache_hits))
"""


@pytest.mark.parametrize(
    ("home", "disk", "hits", "notice"),
    [
        ("writable", "free", 1, "once for this install"),
        ("blocked", "free", 0, "on every run until NUMBA_CACHE_DIR"),
        ("writable", "full", 0, "compiling"),
    ],
)
def test_a_read_only_install_compiles(home, disk, hits, notice, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    for name in ("__pycache__", "blocked"):  # a file in a folder's place stops even root
        (tmp_path / name).touch()
    folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / home))
    done = subprocess.run(
        [sys.executable, "-B", tmp_path / "script.py", disk],
        env=os.environ | folders | {"NUMBA_CACHE_DIR": ""},
        capture_output=True,
        text=True,
    )
    assert done.stdout == f"2 4 {hits}\n", done.stderr
    assert notice in done.stderr


@contextmanager
def files_limited_to(size):
    """Writes beyond the size fail part of the way through, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def save(path):
    wq.save(NET, path)


def checkpoint(path):
    """Each call takes one more step."""
    wq.train(
        NET, X, X[:, 0], NET.init(0), wq.GradientDescent(1e-4, 3), checkpoint=path, callback=bool
    )


@pytest.mark.parametrize("write", [save, checkpoint])
@pytest.mark.parametrize("size", [0, 3000])
def test_a_full_disk_leaves_the_old_file_and_no_other(write, size, tmp_path):
    write(path := tmp_path / "file")
    old = path.read_bytes()
    with pytest.raises(wq.InputError, match=r"Cannot write .*: File too"), files_limited_to(size):
        write(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == old


def test_kernels_are_refused_before_they_fill_the_disk(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(wq.TooCostlyError, match="more than is free"):
        NET.kernels(X, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_awkward_paths(tmp_path):
    save(longest := tmp_path / ("m" * 255))
    assert wq.load(longest).num_qubits == 200
    for path in (tmp_path, longest / "inside", tmp_path / ("m" * 256), tmp_path / "no" / "folder"):
        with pytest.raises(wq.InputError, match="Cannot write"):
            save(path)
    assert list(tmp_path.iterdir()) == [longest]


@pytest.mark.parametrize(
    ("package", "code"),
    [
        ("qiskit", "wq.from_qiskit(None)"),
        ("qiskit", "wq.Circuit(1).to_qiskit()"),
        ("pennylane", "wq.from_pennylane(None)"),
        ("torch", "import wideqnn.torch"),
        ("jax", "import wideqnn.jax"),
    ],
)
def test_a_missing_extra_names_its_command(package, code, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"wideqnn.{package}", raising=False)
    with pytest.raises(ImportError, match=f"pip install .*{package}"):
        exec(code)


def test_kernels_leave_nothing_when_the_disk_fills(tmp_path):
    NET.kernels(X)
    with pytest.raises(wq.InputError, match="Cannot write kernels"), files_limited_to(3000):
        NET.kernels(X, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_saving_again_keeps_links_and_permissions(tmp_path):
    (path := tmp_path / "private").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(path)
    save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert is_model(path)


def test_another_archive_with_a_manifest_is_no_model(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "work.zip", "w") as archive:
        archive.writestr("manifest.json", '{"name": "work"}')
    assert not is_model(path)


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_damaged_cache_costs_one_compilation(ending, tmp_path):
    script = "from wideqnn._jit import compiled\nprint(compiled(lambda x: 2 * x)(1))"
    cache = tmp_path / "cache"
    (tmp_path / "once.py").write_text(script)

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        command = [sys.executable, tmp_path / "once.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.stdout, "compiling" in done.stderr

    assert run() == ("2\n", True)
    (path,) = cache.rglob(f"*.{ending}")
    path.write_bytes(b"")  # as a power cut leaves it
    assert [run(), run()] == [("2\n", True), ("2\n", False)]


def test_the_users_own_numba_code_is_left_alone(capsys):
    scope = {}
    exec("def f(x): return x + 1", scope)  # as code generators make functions, with no module
    assert numba.njit(scope["f"])(1) == 2
    assert capsys.readouterr().err == ""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_kernel_files_are_unmapped_before_they_are_renamed(tmp_path, monkeypatch):
    rename, mapped = Path.replace, []

    def checked(source, target):
        mapped.append(str(source) in Path("/proc/self/maps").read_text())
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", checked)
    (tmp_path / "ntk.partial").write_text("left by a killed run")
    assert np.allclose(NET.kernels(X, out=tmp_path).ntk, NET.kernels(X).ntk)
    assert mapped == [False, False]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["covariance.npy", "ntk.npy"]


def test_the_second_compiler_runs_the_very_loops_that_a_command_does():
    NET.jacobian(NET.init(0), X)
    NET.kernels(X)
    loops = [pauli._run, sums._collect, trigonometry._fill_trigonometry]

    def versions():
        return [len(grid._run.signatures), *(loop.address.cache_info().currsize for loop in loops)]

    before = versions()
    angles = np.array([[0.3], [1.1]])
    values, moments = second_compiler.run_a_cosine(angles)
    assert np.allclose(values[0], np.cos(angles))
    assert np.allclose(moments[0, 0, 0, 0], np.cos(0.3))
    assert versions() == before
