"""The environments in which wideqnn and its peers are compared, and how closely they must agree."""

import subprocess
import sys
import venv
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
AGREEMENT = 1e-10
ONE_THREAD = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")},
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_X64": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}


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
