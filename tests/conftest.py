import gc
import os

import pytest
from hypothesis import HealthCheck, settings

# The suite runs in two processes, whose idle BLAS threads would spin on each other's core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# With five frameworks loaded, each full collection has millions of objects to visit.
gc.set_threshold(50_000, 20, 20)

# A failed assertion in a helper then shows its values, as one in a test does.
pytest.register_assert_rewrite("tests.helpers")

# Seeded, and with no deadline because the first example pays for Numba's compilation.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
