"""Running a QNode's function: once on symbols, and again on numbers for the check."""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.expressions import unpack
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require
from wideqnn._interop.arguments import Shapes, filled, names_in
from wideqnn._interop.pennylane.jax_tracing import traced_tape
from wideqnn._interop.pennylane.symbols import DIALECT, Dialect, NoValueError, Symbols, mapped
from wideqnn._interop.xla.precision import double_precision

_LIBRARIES = "wideqnn pennylane numpy autoray autograd torch jax scipy contextlib functools".split()


class Tracer:
    """Builds the QNode's tape, before its transforms, from flat weights and a flat row."""

    def __init__(
        self,
        qml: Any,
        qnode: Any,
        inputs: Shapes,
        weights: Shapes,
        fixed: Mapping[str, Any],
        is_layer: bool,
        *,
        keeps_batch: bool = False,
        checks_input_gradient: bool = False,
    ) -> None:
        self._qml = qml
        self._qnode = qnode
        self._inputs = inputs
        self._weights = weights
        self._fixed = _detached(dict(fixed))
        self._keeps_batch = keeps_batch
        self._is_batched = False  # whether the QNode needs its row as a batch of one
        self._is_torch = is_layer or qnode.interface == "torch"
        self._is_jax = False
        self.may_round = False  # whether it may compute in single precision, as PyTorch does
        self.unit_lengths: list[Array] = []  # of the states that PennyLane does not normalise
        input_names = names_in(inputs)
        weight_names = names_in(weights)
        self.symbols = Circuit(1, input_names, weight_names)
        # The leaves, from the first, whose derivatives are compared with the framework's.
        self.num_differentiated = len(weight_names) + len(input_names) * checks_input_gradient
        if both := set(input_names) & set(weight_names):
            raise InputError(f"{min(both)} is among both the inputs and the weights.")

    def symbolic_tape(self) -> Any:
        require("autoray").register_backend(Symbols, "numpy")
        graph, _ = unpack(self.symbols.weights)
        return graph.rounded_as_written(self._explained_tape)

    def _explained_tape(self) -> Any:
        try:
            return self._unbatched(self._traced())
        except (IndexError, ValueError) as error:
            if isinstance(error, InputError) or not self._inputs:
                raise _explained(error) from error
            first_error = error
        except Exception as error:
            raise _explained(error) from error
        self._is_batched = True
        try:
            return self._unbatched(self._traced())
        except Exception as error:
            raise _explained(error if isinstance(error, NoValueError) else first_error) from error

    def numeric_tape(self, point: Floats) -> Any:
        """The tape at these weights and inputs, given in the first kind of array that works."""
        errors: list[Exception] = []
        for convert, context in _array_kinds(self._is_torch):
            theta, x = np.split(point.copy(), [self.symbols.num_weights])
            try:
                with context, _with_gradients(), _quiet():
                    built = self._unbatched(self._build(convert(theta), convert(x)))
                    tape = self._qml.transforms.convert_to_numpy_parameters(built)[0][0]
            except Exception as error:
                errors.append(error)
                continue
            _refuse_trainable_tensors(built)
            kinds = {
                str(getattr(value, "dtype", "")) for op in tape.operations for value in op.data
            }
            self.may_round |= bool(self._is_torch or errors or kinds & {"float32", "complex64"})
            return tape
        raise UnsupportedError(
            f"The import cannot be checked, because the QNode fails on trial numbers"
            f"{_place_of(errors[0])}: {type(errors[0]).__name__}: {errors[0]}"
        ) from errors[0]

    def gradient(self, point: Floats, shares: dict[int, float]) -> Floats | None:
        """The derivative by the first leaves of a weighted sum of the tape's parameters, by place.

        It comes from PyTorch or Autograd, and is None if they cannot differentiate the QNode.
        """
        theta, x = np.split(point.copy(), [self.num_differentiated])
        count = self.symbols.num_weights

        def sums(theta: Any, x: Any) -> list[Any]:
            if len(theta) > count:
                theta, x = theta[:count], theta[count:]
            values = parameters_of(self._unbatched(self._build(theta, x)))
            return [_sum_of(values[place]) for place in shares]

        if self._is_jax:
            return None  # Its program, which the import follows, shows what has no derivative.
        differentiate = _gradient_by_torch if self._is_torch else _gradient_by_autograd
        with suppress(Exception), _with_gradients(), _quiet():
            return differentiate(sums, theta, x, list(shares.values()))
        return None

    def _traced(self) -> Any:
        theta = Symbols(self.symbols.weights)
        x = Symbols(self.symbols.inputs)
        dialect = Dialect(self._is_torch)
        self.unit_lengths = dialect.unit_lengths
        token = DIALECT.set(dialect)
        try:
            tape = self._build(theta.copy(), x.copy())
            if self._is_torch or not dialect.saw_torch:
                return tape
        except Exception as error:
            if _is_from_jax(error):
                self._is_jax = True
                return traced_tape(require("jax"), self._build, theta, x)
            may_be_torch = dialect.saw_torch or isinstance(
                error, np.exceptions.AxisError | TypeError
            )
            if self._is_torch or not may_be_torch or "torch" not in sys.modules:
                raise
        finally:
            DIALECT.reset(token)
        self._is_torch = True
        return self._traced()

    def _build(self, theta: Any, x: Any) -> Any:
        arguments = filled(self._weights, theta, (), self._fixed)
        arguments = filled(self._inputs, x, (1,) * self._is_batched, arguments)
        tape = self._qml.workflow.construct_tape(self._qnode, level=0)(**arguments)
        # Unless it is given the gates, `copy` copies each of them, which is slow.
        return tape.copy(ops=tape.operations, shots=None, trainable_params=tape.trainable_params)

    def _unbatched(self, tape: Any) -> Any:
        if tape.batch_size is None or self._keeps_batch:
            return tape
        if tape.batch_size > 1:
            name = next(op.name for op in tape.operations if op.batch_size)
            raise UnsupportedError(
                f"{name} was given an array of angles, which PennyLane takes for a batch. Give "
                "inputs the shape of one row, not of a batch."
            )
        return self._qml.transforms.broadcast_expand(tape)[0][0]


def parameters_of(tape: Any) -> list[Any]:
    return [value for op in tape.operations for value in op.data]


def _sum_of(value: Any) -> Any:
    return value.sum() if value.ndim or isinstance(value, np.ndarray) else value


def _gradient_by_autograd(
    function: Callable[..., list[Any]], theta: Floats, x: Floats, shares: list[float]
) -> Floats | None:
    autograd = require("autograd")

    # The sum is one step for Autograd, as a step for each parameter would take longer than the QNode.
    @autograd.extend.primitive
    def total(*values: Any) -> Any:
        return np.dot(shares, values)

    def pull_back(places: list[int], *_: Any) -> Any:
        return lambda seed: [seed * shares[place] for place in places]

    autograd.extend.defvjp_argnums(total, pull_back)
    value, gradient = autograd.value_and_grad(lambda theta: total(*function(theta, x)))(theta)
    # Plain NumPy hides Autograd's numbers in object arrays, and then they come back out.
    return np.asarray(gradient) if isinstance(value, float) else None


def _gradient_by_torch(
    function: Callable[..., list[Any]], theta: Floats, x: Floats, shares: list[float]
) -> Floats:
    torch = require("torch")
    tensor = torch.tensor(theta, requires_grad=True)
    values = function(tensor, torch.tensor(x))
    total = sum(share * value for share, value in zip(shares, values, strict=True))
    (total + 0 * tensor.sum()).backward(inputs=[tensor])
    return np.asarray(tensor.grad)


def _array_kinds(is_torch: bool) -> list[tuple[Callable[[Floats], Any], Any]]:
    """Conversions to the arrays that the QNode may take, each with a context to call it in."""
    jax = sys.modules.get("jax")
    torch = sys.modules.get("torch")
    kinds = [(np.asarray, double_precision(jax) if jax else nullcontext())]
    if jax:
        kinds.append((jax.numpy.asarray, double_precision(jax)))
    dtypes = (torch.float64, torch.float32) if torch else ()
    tensors = [(partial(torch.tensor, dtype=dtype), nullcontext()) for dtype in dtypes if torch]
    return [*tensors, *kinds] if is_torch else [*kinds, *tensors]


def _with_gradients() -> Any:
    """A context in which PyTorch follows derivatives, even if the caller has turned that off."""
    torch = sys.modules.get("torch")
    return torch.inference_mode(False) if torch else nullcontext()


def _is_trainable_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.is_tensor(value) and value.requires_grad


_detached = partial(mapped, lambda value: value.detach() if _is_trainable_tensor(value) else value)


def _refuse_trainable_tensors(tape: Any) -> None:
    """The tape was built from plain numbers, so whatever it can train came from elsewhere."""
    for item in (*tape.operations, *tape.observables):
        if any(map(_is_trainable_tensor, getattr(item, "data", ()))):
            raise UnsupportedError(
                f"The QNode's {item.name} reads a trainable tensor from its module or closure, which "
                "the network could not train. Make that tensor an argument of the QNode, and list it "
                "in weights. To keep it fixed instead, call requires_grad_(False) on it or its module."
            )


@contextmanager
def _quiet() -> Iterator[None]:
    """Warnings about the trial numbers would mean nothing to the user."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _frames(error: BaseException) -> list[tuple[str, traceback.FrameSummary]]:
    """Each frame that an error passed through, with the name of its module."""
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return list(zip(modules, traceback.extract_tb(error.__traceback__), strict=True))


def _is_from_jax(error: Exception) -> bool:
    """Whether JAX refused a symbol. It may leave its frames out, and then says so in a note."""
    modules = [name.partition(".")[0] for name, _ in _frames(error)]
    words = " ".join([str(error), *getattr(error, "__notes__", ())])
    return "jax" in modules or "JAX" in words or "no attribute 'at'" in words


def _place_of(error: BaseException) -> str:
    """The last line of the user's own code that an error passed through."""
    for module, frame in reversed(_frames(error)):
        if module.partition(".")[0] not in _LIBRARIES:
            return f" at {frame.filename}, line {frame.lineno}" + (
                f" (`{frame.line:.120}`)" if frame.line else ""
            )
    return f" at {error.place}" if isinstance(error, NoValueError) and error.place else ""


def _explained(error: BaseException) -> InputError:
    """Say where the QNode failed on symbols, why, and what to write instead."""
    place = _place_of(error)
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, InputError):
        cause = cause.__cause__
    if cause is not None:
        return UnsupportedError(f"The QNode cannot be imported{place}. {cause}")
    text = str(error).partition("\n")[0].rstrip(".")
    if not place or isinstance(error, IndexError | KeyError) or "shape" in text.lower():
        advice = "Check that inputs and weights name its arguments and give their shapes."
    elif "Tracer" in type(error).__name__ or "Concretization" in type(error).__name__:
        advice = (
            "A QNode that uses jax.numpy must work under jax.jit: use jax.numpy for all of its "
            "angles, and jnp.where in place of branches."
        )
    else:
        advice = (
            "The import runs it with placeholders for its inputs and weights, so compute angles "
            "with arithmetic and the elementary functions of NumPy, PyTorch or JAX, and join "
            "them with stack. Whatever else reads the data can be applied to X beforehand."
        )
    return UnsupportedError(
        f"The QNode cannot be imported{place}. {type(error).__name__}: {text:.300}. {advice}"
    )
