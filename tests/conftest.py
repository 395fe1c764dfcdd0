from hypothesis import HealthCheck, settings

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
