"""A snapshot of all that a QNode can read: its arguments, closure and globals, and what they hold.

Two calls whose snapshots have the same `structure` and `numbers` build the same circuit. Whatever
cannot be compared so, such as a file or a random generator, is refused. Each value has a path, such
as "circuit.self.weights", by which the snapshot can put something else in its place for a while.
"""

import enum
import inspect
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from wideqnn._accelerate.pennylane.executed import ExecutedCode, is_library, is_users
from wideqnn._accelerate.pennylane.numbers import comparable, copied, is_number
from wideqnn._errors import UnsupportedError

_MOST_VALUES = 5_000  # To compare more at each call would cost what tracing saves.
_PLAIN = frozenset({type(None), type(...), bool, int, complex, str, bytes, range})
_IMMUTABLE = (enum.Enum, np.generic, np.dtype, qml.wires.Wires, qml.measurements.Shots)
_TORCH_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_CONTAINERS = (dict, list, tuple, set, partial)
_ABSENT = object()


class _Part(NamedTuple):
    """One value inside another. The holder is the dict or object in which it can be replaced."""

    suffix: str  # of its path
    value: Any
    holder: Any = None
    key: str = ""


_Contents = tuple[object, list[_Part]]  # a description of the value itself, and its parts


class Snapshot:
    """`live` and `fixed` are values by name; numbers below the second cannot be replaced.

    `ignored` are the paths of values that the function writes to without reading them.
    """

    def __init__(
        self,
        live: Mapping[str, Any],
        fixed: Mapping[str, Any],
        code: ExecutedCode,
        ignored: Collection[str],
    ) -> None:
        self._live = live
        self._code = code
        self._ignored = ignored
        count = None
        # A function that is met late may name attributes of an object that was met early.
        while count != (count := len(code.attribute_names)):
            self._visit_all(fixed)

    def _visit_all(self, fixed: Mapping[str, Any]) -> None:
        self.structure: dict[str, object] = {}
        self.numbers: dict[str, Any] = {}
        # A structure holds the ids of objects, so it is valid only while these are kept alive.
        self.identified: list[Any] = []
        self._parts: dict[str, list[_Part]] = {}
        self._first_paths: dict[Hashable, str] = {}
        self._aliases: dict[str, str] = {}
        self._names = None if self._code.has_introspection else self._code.attribute_names
        for is_fixed, values in ((True, fixed), (False, self._live)):
            self._is_fixed = is_fixed
            for path, value in values.items():
                self._visit(value, path)
        # A library may call some code of the user's that nothing above leads to.
        self._parts[""] = [
            part
            for code, namespace in self._code.users_code
            for part in self._global_parts(code, namespace, namespace["__name__"])
        ]
        for part in self._parts[""]:
            self._visit(part.value, part.suffix)

    def _visit(self, value: Any, path: str) -> None:
        kind: Any = type(value)
        if path in self.structure:
            raise UnsupportedError(f"It reads two different values as {path}.")
        if path in self._ignored:
            self.structure[path] = kind
            self._first_paths.setdefault(id(value), path)
        elif kind in _PLAIN:
            self.structure[path] = kind, value
        elif isinstance(value, float | np.floating):
            self._add_number(value, path)  # Equal floats may be one object by chance.
        elif isinstance(value, _IMMUTABLE):
            self.structure[path] = kind, value
        elif (first := self._first_paths.setdefault(id(value), path)) is not path:
            self.structure[path] = self._aliases[path] = first
        elif is_number(value):
            self._add_number(value, path)
        else:
            self.structure[path], parts = _reader_of(kind)(self, value, path)
            self._parts[path] = parts
            if len(self.structure) + len(parts) > _MOST_VALUES:
                raise UnsupportedError(f"It can read over {_MOST_VALUES:,} values, as in {path}.")
            for part in parts:
                self._visit(part.value, path + part.suffix)

    def _add_number(self, value: Any, path: str) -> None:
        if self._is_fixed:
            self.structure[path] = comparable(value, path)
            return
        self.numbers[path] = value
        dtype = getattr(value, "dtype", None)
        self.structure[path] = type(value), dtype

    @contextmanager
    def replacing(self, replacements: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Put other values at some paths, and give the live values as they then are.

        Meanwhile, lists, dicts and arrays are copies, and every variable is restored afterward. So
        a function that runs within this leaves no mark.
        """
        made: dict[str, Any] = {}
        holders = [""]

        def remade(value: Any, path: str) -> Any:
            path = self._aliases.get(path, path)
            if path in replacements:
                return replacements[path]
            if path not in made:
                made[path] = copied(value) if path in self.numbers else value
                if path in self._parts and isinstance(value, _CONTAINERS):
                    parts = [remade(part.value, path + part.suffix) for part in self._parts[path]]
                    made[path] = _rebuilt(value, parts)
                elif path in self._parts:
                    holders.append(path)
            return made[path]

        live = {path: remade(value, path) for path, value in self._live.items()}
        assignments = [
            (part, remade(part.value, path + part.suffix))
            for path in holders  # This list grows meanwhile.
            for part in self._parts[path]
        ]
        assignments = [pair for pair in assignments if pair[0].holder is not None]
        earlier = [(part, _held(part.holder, part.key)) for part, _ in assignments]
        try:
            for part, value in assignments:
                _assign(part, value)
            yield live
        finally:
            for part, value in earlier:
                _assign(part, value)

    # Each of these gives the contents of one kind of value.

    def _constant(self, value: Any, path: str) -> _Contents:
        return value, []

    def _identity(self, value: Any, path: str = "") -> _Contents:
        self.identified.append(value)
        return id(value), []

    def _sequence(self, value: Any, path: str) -> _Contents:
        types = tuple(map(type, value))
        if _PLAIN.issuperset(types):
            return (type(value), types, tuple(value)), []
        parts = [_Part(f"[{place}]", item) for place, item in enumerate(value)]
        return (type(value), len(value)), parts

    def _mapping(self, value: Any, path: str) -> _Contents:
        if all(type(key) is str for key in value):
            parts = [_Part(f"[{key!r}]", item) for key, item in value.items()]
            return (type(value), tuple(value)), parts
        parts = [_Part(f".values()[{place}]", item) for place, item in enumerate(value.values())]
        return type(value), [*parts, _Part(".keys()", tuple(value))]

    def _slice(self, value: slice, path: str) -> _Contents:
        return slice, [_Part("." + end, getattr(value, end)) for end in ("start", "stop", "step")]

    def _partial(self, value: Any, path: str) -> _Contents:
        names = ("func", "args", "keywords")
        return partial, [_Part("." + name, getattr(value, name)) for name in names]

    def _method(self, value: Any, path: str) -> _Contents:
        return MethodType, [_Part(".__func__", value.__func__), _Part(".self", value.__self__)]

    def _descriptor(self, value: Any, path: str) -> _Contents:
        return type(value), [_Part(".function", _function_in(value))]

    def _builtin(self, value: Any, path: str) -> _Contents:
        if is_library(value.__module__):
            return self._identity(value)
        raise UnsupportedError(f"It calls {path}, whose result may change.")

    def _function(self, value: Any, path: str) -> _Contents:
        code = value.__code__
        is_of_library = is_library(value.__globals__.get("__name__"))
        if (
            is_of_library
            and vars(sys.modules.get(value.__module__, sys)).get(code.co_name) is value
        ):
            return self._identity(value)
        description, parts = self._identity(code)
        if code not in self._code:
            return description, parts
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            parts += self._parts_once(cell, "cell_contents", "." + name)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(value, name):
                parts.append(_Part("." + name, getattr(value, name), value, name))
        if not is_of_library:
            parts += self._global_parts(code, value.__globals__)
            parts += self._attributes(vars(value), self._code.attribute_names)
        return description, parts

    def _module(self, value: Any, path: str) -> _Contents:
        description, parts = self._identity(value)
        if not is_library(value.__name__):
            for name in [name for name in vars(value) if self._is_read(name, self._names)]:
                parts += self._parts_once(vars(value), name, "." + name)
        return description, parts

    def _class(self, value: Any, path: str) -> _Contents:
        description, parts = self._identity(value)
        if is_library(value.__module__):
            return description, parts
        for name, item in vars(value).items():
            function = _function_in(item)
            if function is not None and getattr(function, "__code__", None) in self._code:
                parts.append(_Part("." + name, item))
            elif self._is_read(name, self._names) and name not in ("_abc_impl", *_slots_of(value)):
                parts.append(_Part("." + name, item, None if function else value, name))
        return description, [*parts, _Part(".__bases__", value.__bases__)]

    def _object(self, value: Any, path: str) -> _Contents:
        kind: Any = type(value)
        parts = self._attributes(getattr(value, "__dict__", {}), self._names_read_on(kind))
        for name in _slots_of(kind):
            parts += self._parts_once(value, name, "." + name)
        return None, [*parts, _Part(".__class__", type(value))]

    def _torch_module(self, value: Any, path: str) -> _Contents:
        """PyTorch keeps a module's tensors and submodules in dicts, and the rest is its own."""
        names = self._names_read_on(type(value))
        state = vars(value)
        own = {name for name in state if names is None or name in names} - _torch_bookkeeping()
        parts = self._attributes(state, own.union(name for name in _TORCH_HOOKS if state[name]))
        for table in ("_parameters", "_buffers", "_modules"):
            parts += self._attributes(state[table], names)
        return None, [*parts, _Part(".__class__", type(value))]

    def _operator(self, value: Any, path: str) -> _Contents:
        """One that was made outside the QNode. Only its arrays can change."""
        data = tuple(comparable(item, path) for item in value.data)
        return (self._identity(value)[0], data), [_Part(".__class__", type(value))]

    def _transform(self, value: Any, path: str) -> _Contents:
        return self._identity(value)[0], [_Part(".tape_transform", value.tape_transform)]

    def _qnode(self, value: Any, path: str) -> _Contents:
        return self._identity(value)[0], [_Part(".func", value.func)]

    def _unknown(self, value: Any, path: str) -> _Contents:
        """NumPy's ufuncs and JAX's compiled functions are of classes of their own."""
        is_function = callable(value) and not hasattr(value, "__self__")
        if isinstance(value, np.ufunc) or (
            is_function and is_library(getattr(value, "__module__", None))
        ):
            return self._identity(value)
        raise UnsupportedError(f"It reads {path}, a {type(value).__name__}, which may change.")

    def _names_read_on(self, kind: Any) -> Collection[str] | None:
        """The attributes that may be read of this class's objects, or None for all of them."""
        return self._names if _reads_only_by_name(kind) else None

    def _global_parts(self, code: CodeType, namespace: Any, prefix: str = "") -> list[_Part]:
        return [
            part
            for name in self._code.globals_of(code)
            if name in namespace
            for part in self._parts_once(namespace, name, f"{prefix}.{name}")
        ]

    def _parts_once(self, holder: Any, key: str, suffix: str) -> list[_Part]:
        """A variable that several functions share is a part of only the first."""
        if (id(holder), key) in self._first_paths or (value := _held(holder, key)) is _ABSENT:
            return []
        self._first_paths[id(holder), key] = suffix
        return [_Part(suffix, value, holder, key)]

    def _attributes(self, table: dict[str, Any], names: Collection[str] | None) -> list[_Part]:
        return [
            _Part("." + name, item, table, name)
            for name, item in table.items()
            if names is None or name in names
        ]

    @staticmethod
    def _is_read(name: str, names: Collection[str] | None) -> bool:
        return not name.startswith("__") and (names is None or name in names)


@cache
def _reader_of(kind: Any) -> Callable[[Snapshot, Any, str], _Contents]:
    """The method that gives the contents of this kind of value."""
    torch = sys.modules.get("torch")
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_make")
    # A class that is written in C keeps a state that cannot be seen.
    constructors = [vars(base).get("__new__") for base in kind.__mro__[:-1]]
    has_attributes = kind.__dictoffset__ or hasattr(kind, "__slots__")
    is_plain_object = has_attributes and not any(map(inspect.isbuiltin, constructors))
    readers = {
        "_constant": torch and kind in (torch.dtype, torch.device),
        "_sequence": kind in (list, tuple, set, frozenset) or is_named_tuple,
        "_mapping": kind in (dict, OrderedDict, defaultdict),
        "_slice": kind is slice,
        "_partial": issubclass(kind, partial),
        "_method": kind is MethodType,
        "_descriptor": kind in (property, staticmethod, classmethod),
        "_builtin": kind is BuiltinFunctionType,
        "_function": kind is FunctionType,
        "_module": issubclass(kind, ModuleType),
        "_class": issubclass(kind, type),
        "_identity": issubclass(kind, qml.devices.Device),
        "_transform": issubclass(kind, qml.transforms.core.Transform),
        "_operator": issubclass(kind, qml.operation.Operator),
        "_qnode": issubclass(kind, qml.QNode),
        "_torch_module": torch and issubclass(kind, torch.nn.Module),
        "_object": kind is SimpleNamespace or is_plain_object,
        "_unknown": True,
    }
    return getattr(Snapshot, next(name for name, applies in readers.items() if applies))


@cache
def _reads_only_by_name(kind: type) -> bool:
    """Whether only the user's code reads the attributes of this class's objects."""
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.nn.Module):
        inherited = [base for base in kind.__mro__ if base is not torch.nn.Module]
        return not any(base.__module__.startswith(("torch.", "pennylane.")) for base in inherited)
    neutral = ("builtins", "abc", "typing", "sklearn")
    modules = [base.__module__ for base in kind.__mro__]
    return all(is_users(module) or module.partition(".")[0] in neutral for module in modules)


@cache
def _slots_of(kind: type) -> list[str]:
    items = [item for base in kind.__mro__ for item in vars(base).items()]
    return [
        name
        for name, item in items
        if inspect.ismemberdescriptor(item) and not name.startswith("__")
    ]


@cache
def _torch_bookkeeping() -> frozenset[str]:
    return frozenset(vars(sys.modules["torch"].nn.Module())) - {"training"}


def _function_in(item: Any) -> Any:
    """The function that an attribute of a class runs, if any."""
    if isinstance(item, property):
        return item.fget
    if isinstance(item, staticmethod | classmethod):
        return item.__func__
    return item if isinstance(item, FunctionType) else None


def _rebuilt(value: Any, parts: list[Any]) -> Any:
    """A copy of a container, with these parts."""
    if isinstance(value, dict):
        result = value.copy()
        result.update(zip(value, parts, strict=False))
        return result
    if isinstance(value, partial):
        return partial(parts[0], *parts[1], **parts[2])
    return getattr(value, "_make", type(value))(parts or value)  # A named tuple has `_make`.


def _held(holder: Any, key: str) -> Any:
    if isinstance(holder, dict):
        return holder.get(key, _ABSENT)
    try:
        return vars(holder)[key] if isinstance(holder, type) else getattr(holder, key)
    except (
        ValueError,
        AttributeError,
    ):  # A closure's variable or a slot has not been assigned yet.
        return _ABSENT


def _assign(part: _Part, value: Any) -> None:
    if _held(part.holder, part.key) is value:
        return
    if isinstance(part.holder, dict):
        part.holder[part.key] = value
    else:
        setattr(part.holder, part.key, value)
