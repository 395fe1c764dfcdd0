"""Every public name has a numpydoc docstring, and its parameters have real types."""

import inspect
from functools import cached_property

import pytest
from numpydoc.validate import validate

from tests.helpers.public_names import OBJECTS

# There is a docstring with a summary and known sections in their order. It describes each
# parameter, in order and with its type, and what is returned or yielded.
CHECKS = set("GL06 GL07 GL08 SS01 PR01 PR02 PR03 PR04 PR07 PR10 RT01 RT03 YD01".split())


def members(cls):
    """The public methods and properties that our own code gives a class."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("wideqnn"):
            for name, member in vars(base).items():
                is_public = not name.startswith("_") or name == "__call__"
                is_code = inspect.isfunction(member) or isinstance(
                    member, property | cached_property | classmethod | staticmethod
                )
                if is_public and is_code:
                    found[name] = member
    return found


@pytest.mark.parametrize("name", OBJECTS)
def test_docstring(name):
    paths = [name]
    if inspect.isclass(OBJECTS[name]):
        paths += [f"{name}.{member}" for member in members(OBJECTS[name])]
    faults = [
        f"{path}: {message}"
        for path in paths
        for code, message in validate(path)["errors"]
        if code in CHECKS
    ]
    assert not faults, "\n".join(faults)


def test_under_a_tenth_of_public_parameters_are_any():
    functions = {}
    for name, found in OBJECTS.items():
        if not inspect.isclass(found):
            functions[found] = name
            continue
        for member in ("__init__", *members(found)):
            function = getattr(found, member)
            if inspect.isroutine(function) and getattr(function, "__module__", "").startswith(
                "wideqnn"
            ):
                functions[function] = f"{name}.{member}"
    annotations = {
        f"{name}({parameter.name})": str(parameter.annotation)
        for function, name in functions.items()
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    }
    vague = [name for name, text in annotations.items() if text in ("Any", "typing.Any")]
    assert len(vague) < len(annotations) / 10, "\n".join(vague)
