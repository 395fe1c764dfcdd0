"""The environments in which wideqnn and its peers are compared, and how closely they must agree."""

import os
import subprocess
import sys
import tempfile
import venv
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
AGREEMENT = 1e-10


def use_one_core():
    """For this process and those that it starts. Without the pinning, XLA and Lightning use more."""
    for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
        os.environ[f"{name}_NUM_THREADS"] = "1"
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["JAX_ENABLE_X64"] = "1"
    os.environ["XLA_FLAGS"] = f"--xla_cpu_multi_thread_eigen=false {os.getenv('XLA_FLAGS', '')}"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def run_warm(command, **options):
    """Run it twice. The first run fills Numba's cache on disk, or JAX's, and the second one counts."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        subprocess.run(command, check=True, env=environment, **options)
        return subprocess.run(command, check=True, env=environment, **options)


@cache
def python_for(tool):
    if tool == "wideqnn":
        return sys.executable
    name = tool if tool in ("quimb", "monoprop") else "peers"
    folder = HERE.parents[1] / f".venv-{name}"
    if not folder.exists():
        print(f"Installing the peers into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    subprocess.run(
        [python, "-m", "pip", "install", "-qqr", HERE / f"requirements-{name}.txt"], check=True
    )
    return python
