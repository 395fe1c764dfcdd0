"""Every public function and class."""

import inspect
from importlib import import_module

import wideqnn as wq

MODULES = ("analysis", "circuits", "estimators", "plots", "torch", "jax")


def public_objects():
    """Each public function and class, by its dotted name."""
    for name in wq.__all__:
        if not inspect.ismodule(found := getattr(wq, name)):
            yield f"wideqnn.{name}", found
    for part in MODULES:
        if part in ("torch", "jax") or part in wq.__all__:
            module = import_module(f"wideqnn.{part}")
            for name in module.__all__:
                yield f"wideqnn.{part}.{name}", getattr(module, name)


OBJECTS = dict(public_objects())
