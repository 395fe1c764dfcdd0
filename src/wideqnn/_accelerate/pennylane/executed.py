"""The Python code that a QNode has been seen to run, and the names that this code uses."""

import dis
import random
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from wideqnn._errors import UnsupportedError

# Their functions are taken to depend on their arguments alone, apart from random generators.
_LIBRARIES = frozenset(
    """wideqnn pennylane pennylane_lightning numpy scipy torch jax jaxlib autograd autoray builtins
    math cmath itertools functools _functools operator _operator collections typing abc enum
    contextlib copy""".split()
)
_INSTALLED = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
# Functions of those libraries that read or change what lies outside the program's variables.
_IMPURE_BUILTINS = frozenset("print input open eval exec globals breakpoint __import__".split())
_IMPURE_NAMES = frozenset(
    """load loadtxt genfromtxt fromfile memmap save savez savetxt is_grad_enabled
    is_inference_mode_enabled""".split()
)
# With one of these, code can read an attribute that it does not name.
_INTROSPECTION = frozenset(
    """getattr hasattr vars __dict__ attrgetter methodcaller parameters named_parameters buffers
    named_buffers children named_children modules named_modules state_dict get_parameter get_buffer
    get_submodule _parameters _buffers _modules""".split()
)


class _Names(NamedTuple):
    globals: list[str]
    attributes: set[str]
    imports: set[str]


def is_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


@cache
def is_users(module: str) -> bool:
    """Whether this is a script, a notebook or a module of the user's own project."""
    if is_library(module) or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or (path is not None and not path.startswith(_INSTALLED))


class ExecutedCode:
    """It only ever grows. Code that has never run cannot have read anything."""

    def __init__(self) -> None:
        self._codes: dict[int, CodeType] = {}  # by id, as code objects are slow to hash
        self._names: dict[int, _Names] = {}
        self.users_code: list[tuple[CodeType, dict[str, Any]]] = []  # each with its globals
        self.attribute_names: set[str] = set()

    def __contains__(self, code: object) -> bool:
        return id(code) in self._codes

    @property
    def has_introspection(self) -> bool:
        return not self.attribute_names.isdisjoint(_INTROSPECTION)

    @property
    def has_drawn_entropy(self) -> bool:
        """Whether a generator was made without a seed, as by `np.random.default_rng()`."""
        return random.SystemRandom.getrandbits.__code__ in self

    @contextmanager
    def watching(self) -> Iterator[None]:
        codes = self._codes

        def note_call(frame: FrameType, event: str, argument: object) -> None:
            code = frame.f_code
            if id(code) not in codes:
                codes[id(code)] = code
                module = frame.f_globals.get("__name__")
                if code.co_name != "<module>" and isinstance(module, str) and is_users(module):
                    self.users_code.append((code, frame.f_globals))

        previous = sys.gettrace()
        sys.settrace(note_call)
        try:
            yield
        finally:
            sys.settrace(previous)

    def globals_of(self, code: CodeType) -> list[str]:
        """The global names in some code. From now on, the attributes that it names count as read."""
        if id(code) not in self._names:
            names = _names_in(code)
            _refuse_impure(code, names)
            self._names[id(code)] = names
            self.attribute_names |= names.attributes
        return self._names[id(code)].globals


def _names_in(code: CodeType) -> _Names:
    names = _Names([], set(), set())
    for instruction in _instructions_in(code):
        if instruction.opname.endswith("_GLOBAL"):
            names.globals.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            names.imports.add(instruction.argval)
        elif instruction.opcode in dis.hasname:
            names.attributes.add(instruction.argval)
    names.attributes.update(_INTROSPECTION.intersection(names.globals))
    return names._replace(globals=sorted(set(names.globals)))


def _instructions_in(code: CodeType) -> Iterator[dis.Instruction]:
    """They include those of its comprehensions and nested functions."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions_in(constant)


def _refuse_impure(code: CodeType, names: _Names) -> None:
    used = _IMPURE_BUILTINS.intersection(names.globals)
    used |= _IMPURE_NAMES.intersection([*names.globals, *names.attributes])
    for name in sorted(used):
        raise UnsupportedError(f"{code.co_qualname} uses {name}.")
    for module in sorted(names.imports):
        if not is_library(module):
            raise UnsupportedError(f"{code.co_qualname} imports {module or 'a module'} as it runs.")
