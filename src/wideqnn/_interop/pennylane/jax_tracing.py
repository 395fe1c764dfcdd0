"""QNodes that call jax.numpy, which takes no arrays but its own.

JAX traces the QNode into a list of its primitives, and those are then applied to symbols.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._circuit.expressions import ExpressionGraph
from wideqnn._interop.pennylane.functions import detached, matrix_exponential
from wideqnn._interop.pennylane.symbols import NoValueError, Symbols, as_symbols
from wideqnn._interop.xla.precision import double_precision

# The primitives that only move entries, and how many of their first operands hold such entries.
_MOVES = {
    **dict.fromkeys(
        "slice squeeze reshape transpose broadcast_in_dim rev gather dynamic_slice split tile "
        "expand_dims unstack".split(),
        1,
    ),
    **dict.fromkeys(("pad", "dynamic_update_slice"), 2),
    **dict.fromkeys(("concatenate", "stack"), None),
}
_SAME_AS_NUMPY = """add sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2
expm1 log log1p sqrt cbrt square abs sign floor ceil pow real imag conj"""
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_AS_NUMPY.split()},
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "rem": np.fmod,
    "max": np.maximum,
    "min": np.minimum,
    "gt": np.greater,
    "lt": np.less,
    "ge": np.greater_equal,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "copy": lambda a: a.copy(),
    "rsqrt": lambda a: a**-0.5,
    "logistic": lambda a: 0.5 + 0.5 * np.tanh(0.5 * a),
    "complex": lambda real, imag: real + 1j * imag,
    "clamp": lambda low, a, high: np.minimum(np.maximum(a, low), high),
    "stop_gradient": detached,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "reduce_sum": np.sum,
    "reduce_prod": np.prod,
    "reduce_max": np.max,
    "reduce_min": np.min,
}
_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")


def traced_tape(jax: Any, build: Callable[[Any, Any], Any], theta: Symbols, x: Symbols) -> Any:
    """The tape of `build(theta, x)`, with symbols for the parameters that depend on the two."""
    tapes = []
    places: list[int] = []

    def varying_parameters(theta: Any, x: Any) -> list[Any]:
        tapes.append(build(theta, x))
        parameters = tapes[0].get_parameters(trainable_only=False)
        places.extend(k for k, value in enumerate(parameters) if isinstance(value, jax.core.Tracer))
        return [parameters[place] for place in places]

    with double_precision(jax):
        program = jax.make_jaxpr(varying_parameters)(np.zeros(theta.shape), np.zeros(x.shape))
        parameters = _run(program, [theta, x], theta.graph)
    parameters = [
        value if isinstance(value, Symbols) else np.asarray(value) for value in parameters
    ]
    return tapes[0].bind_new_parameters(parameters, places)


def _run(program: Any, arguments: Sequence[Any], graph: ExpressionGraph) -> list[Any]:
    from jax.extend.core import Literal
    from jax.extend.source_info_util import summarize

    jaxpr = program.jaxpr
    values = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *arguments], strict=True)
    )

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        try:
            results = _apply(equation, list(map(read, equation.invars)), graph)
        except NoValueError as error:
            error.place = summarize(equation.source_info)  # the outermost call is noted last
            raise
        is_several = equation.primitive.multiple_results
        values.update(zip(equation.outvars, results if is_several else [results], strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(equation: Any, operands: list[Any], graph: ExpressionGraph) -> Any:
    name = equation.primitive.name
    options = equation.params
    if name in _CALLS and options.get("name") == "expm" and isinstance(operands[0], Symbols):
        return [matrix_exponential(operands[0])]
    is_symbolic = any(isinstance(operand, Symbols) for operand in operands)
    if name in _CALLS:
        called = options.get("jaxpr") or options["call_jaxpr"]
        if name.startswith("custom") and is_symbolic:
            _refuse_users_derivative(called.jaxpr.debug_info)
        return _run(called, operands, graph)
    if not is_symbolic:
        return equation.primitive.bind(*operands, **options)
    if name in _MOVES:
        count = _MOVES[name] or len(operands)
        return _moved(equation, operands, range(count), graph)
    if name == "scatter":
        return _moved(equation, operands, [0, 2], graph)
    if name == "max" and np.isneginf(_number_or_nan(operands[0])).all():
        return operands[1]  # a maximum's starting value
    symbols = [as_symbols(operand, graph) for operand in operands]
    if name == "div" and equation.outvars[0].aval.dtype.kind in "iu":
        return np.trunc(symbols[0] / symbols[1])
    if name == "round":
        return _rounded(symbols[0], options["rounding_method"].name)
    if name == "select_n":
        which, chosen, *others = symbols
        for index, other in enumerate(others, start=1):
            chosen = np.where(which == index, other, chosen)
        return chosen
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name](*symbols)
    if name in _REDUCTIONS:
        return _REDUCTIONS[name](symbols[0], axis=options["axes"])
    if name == "integer_pow":
        return symbols[0] ** options["y"]
    if name == "convert_element_type":
        return symbols[0].astype(options["new_dtype"])
    if name == "cumsum" and not options["reverse"]:
        return np.cumsum(symbols[0], options["axis"])
    if name == "dot_general" and not options["dimension_numbers"][1][0]:
        return np.tensordot(symbols[0], symbols[1], options["dimension_numbers"][0])
    raise NoValueError(f"JAX's {name} cannot be applied to inputs or weights.")


def _refuse_users_derivative(function: Any) -> None:
    """JAX's own rules, such as that of relu, are the derivatives of their functions' values."""
    import jax

    if not Path(function.func_filename or "").is_relative_to(Path(jax.__file__).parent):
        raise NoValueError(
            f"The function {function.func_name} has a derivative rule of its own, which the import "
            "cannot follow. Leave the rule out, or write it with jax.lax.stop_gradient."
        )


def _rounded(a: Any, method: str) -> Any:
    if method == "TO_NEAREST_EVEN":
        return np.rint(a)
    return np.sign(a) * (np.floor(abs(a)) + (abs(a) % 1.0 >= 0.5))


def _number_or_nan(value: Any) -> Any:
    return np.nan if isinstance(value, Symbols) else np.asarray(value)


def _moved(
    equation: Any, operands: list[Any], moving: Sequence[int], graph: ExpressionGraph
) -> Any:
    """Let JAX move the entries' numbers, and pick the symbols by where those land."""
    entries = [as_symbols(operands[place], graph) for place in moving]
    numbered = list(operands)
    first = 0
    for place, array in zip(moving, entries, strict=True):
        numbered[place] = np.arange(first, first + array.size, dtype=float).reshape(array.shape)
        first += array.size
    if any(isinstance(operand, Symbols) for operand in numbered):
        raise NoValueError("An index cannot depend on an input or weight. Use jnp.where instead.")
    pool = np.concatenate([array.reshape(-1) for array in entries])
    landed = equation.primitive.bind(*numbered, **equation.params)
    is_several = equation.primitive.multiple_results
    picked = [
        pool[np.asarray(places).astype(int)] for places in (landed if is_several else [landed])
    ]
    return picked if is_several else picked[0]
