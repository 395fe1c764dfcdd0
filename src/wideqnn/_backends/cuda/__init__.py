"""The GPU back end: the same plans, run by CUDA C that CuPy compiles."""
