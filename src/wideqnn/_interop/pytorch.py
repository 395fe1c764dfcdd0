"""A model as an operation of PyTorch, with derivatives of any order and a rule for `vmap`."""

import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from wideqnn._arrays import Floats
from wideqnn._errors import UnsupportedError
from wideqnn._gpu_arrays import as_cupy
from wideqnn._interop.derivatives import refuse_complex
from wideqnn._interop.request import Apply, Request
from wideqnn._models.function import INPUTS, WEIGHTS, Function

_ARRAY_FUNCTIONS = SimpleNamespace(moveaxis=torch.movedim, broadcast_to=torch.broadcast_to)
_is_batch = torch._C._functorch.is_legacy_batchedtensor  # noqa: SLF001
_compiled_functions: WeakValueDictionary[int, Function] = WeakValueDictionary()


def values_of(function: Function, theta: Any, X: Any) -> Any:
    """The values (S, n, C) at the tensors theta (S, P) and X (n, d), of any real type and device.

    They are float64, and on the CPU unless the function and one of the tensors are on the GPU.
    """
    on_gpu = function.device.name == "cuda" and (theta.is_cuda or X.is_cuda)
    if theta.is_complex() or X.is_complex():
        refuse_complex("A model's inputs and weights")
    # Apple's GPUs have no float64, and casting while moving from one can give zeros. So the tensors
    # move here, and are cast later.
    operands = [theta.cuda(), X.cuda()] if on_gpu else [theta.cpu(), X.cpu()]
    # PyTorch takes a custom operation for a constant in forward mode, and this one cannot be exported.
    if torch.compiler.is_compiling() and not (_is_transformed() or torch.compiler.is_exporting()):
        _register(function)
        return _compiled_request(id(function), function.num_outputs, [], [], operands)[0]
    return _values_of(function, *operands)


@torch.compiler.disable  # The compiler cannot trace the engine.
def _values_of(function: Function, theta: Any, X: Any) -> Any:
    return _apply(Request(function), theta, X)[0]


def _apply(request: Request, *operands: Any, kept: Sequence[Floats] = ()) -> Sequence[Any]:
    if any(map(_is_batch, operands[2:])):
        return _apply_to_batches(request, *operands)
    call = _Call(request, operands, kept)
    if _is_transformed():
        return _TransformedOperation.apply(call, *operands)
    return _Operation.apply(call, *operands) if torch.is_grad_enabled() else call.results(operands)


def _is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work."""
    is_dual = torch.autograd.forward_ad._current_level >= 0  # noqa: SLF001
    return is_dual or torch._C._are_functorch_transforms_active()  # noqa: SLF001


class _Call:
    """One request. It may keep its Jacobians, or take those that its forward pass kept."""

    def __init__(self, request: Request, operands: Sequence[Any], kept: Sequence[Floats]) -> None:
        self.request = request
        self.kept = kept
        self.arrays: list[Floats] = []  # They are copies, so the caller may change its tensors.
        self._keeps_by: tuple[int, ...] = ()
        theta, X = operands[:2]
        is_recorded = torch.is_grad_enabled() and (theta.requires_grad or X.requires_grad)
        if is_recorded and request.keeps_jacobian(theta.shape[0] * X.shape[0], X.requires_grad):
            self._keeps_by = (WEIGHTS, INPUTS) if X.requires_grad else (WEIGHTS,)

    def results(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        _refuse_tracing()
        request = self.request
        self.arrays = list(map(_as_array, operands))
        if not self._keeps_by:
            return tuple(map(_as_tensor, _computed(request, *self.arrays, kept=self.kept)))
        with_jacobians = Request(request.function, "jacobian", request.along, self._keeps_by)
        values, *self.kept = with_jacobians(*self.arrays)
        return (_as_tensor(values),)

    def pull_back(
        self,
        apply: Apply,
        operands: Sequence[Any],
        cotangents: Sequence[Any],
        needed: Sequence[bool],
    ) -> list[Any]:
        """The request's own rule, in which the gradient of its values gets the kept Jacobians."""
        own = self.request

        def with_kept(request: Request, *given: Any) -> Sequence[Any]:
            is_own_gradient = own.kind == "values" and request.along == own.along
            return apply(request, *given, kept=self.kept if is_own_gradient else ())

        return own.pull_back(with_kept, operands, cotangents, needed)


def _computed(request: Request, *arrays: Floats, kept: Sequence[Floats]) -> list[Floats]:
    if kept and max(request.by) < len(kept):
        sums = "snc,sncp->sp", "snc,sncd->nd"
        return [np.einsum(sums[each], arrays[-1], kept[each]) for each in request.by]
    return request(*arrays)


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: _Call, *operands: Any) -> tuple[Any, ...]:
        _save(context, call, operands)
        return call.results(operands)

    @staticmethod
    @torch.compiler.disable
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        call = context.call
        needed = context.needs_input_grad[1:]
        given = [each for each in cotangents if each is not None]
        is_last_pass = not (
            torch.is_grad_enabled() or _is_transformed() or any(map(_is_batch, given))
        )
        if not (is_last_pass and call.arrays):
            return None, *call.pull_back(_apply, context.saved_tensors, cotangents, needed)
        _refuse_tracing()
        factors = [each if each is None else _as_array(each) for each in cotangents]
        gradients = call.pull_back(_computed, call.arrays, factors, needed)
        return None, *(each if each is None else _as_tensor(each) for each in gradients)


class _TransformedOperation(_Operation):
    """The form that `torch.func` needs. PyTorch takes longer to call it than a small circuit takes."""

    @staticmethod
    def forward(call: _Call, *operands: Any) -> tuple[Any, ...]:  # type: ignore[override]
        return call.results(operands)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        call, *operands = inputs
        _save(context, call, operands)
        context.save_for_forward(*operands)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        request = context.call.request
        return tuple(request.push_forward(_apply, context.saved_tensors, tangents, _Sum.apply))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], call: _Call, *operands: Any) -> Any:
        results = _mapped(call.request, operands, axes[1:], info.batch_size)
        return tuple(results), (0,) * len(results)


def _save(context: Any, call: _Call, operands: Sequence[Any]) -> None:
    context.call = call
    context.set_materialize_grads(False)
    context.save_for_backward(*operands)


class _Sum(torch.autograd.Function):
    """Inside a rule for `jvp`, an outer `jvp` sees only such functions, and takes a + b for a constant."""

    generate_vmap_rule = True

    @staticmethod
    def forward(first: Any, second: Any) -> Any:
        return first + second

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(context: Any, cotangent: Any) -> tuple[Any, Any]:
        return cotangent, cotangent

    @staticmethod
    def jvp(context: Any, first: Any, second: Any) -> Any:
        return _Sum.apply(first, second)


def _mapped(
    request: Request, operands: Sequence[Any], axes: Sequence[int | None], size: int
) -> list[Any]:
    """The rule for `vmap`: one larger call if there is one, and else a loop."""

    def for_slice(index: int) -> Sequence[Any]:
        pairs = zip(operands, axes, strict=True)
        sliced = [each if axis is None else each.select(axis, index) for each, axis in pairs]
        return _apply(request, *sliced)

    results = request.mapped(_ARRAY_FUNCTIONS, _apply, operands, axes)
    return results or list(map(torch.stack, zip(*map(for_slice, range(size)), strict=True)))


def _apply_to_batches(request: Request, *operands: Any) -> list[Any]:
    """`is_grads_batched` and `vectorize` use an older `vmap`, which does not ask for the rule."""
    level = torch._C._vmapmode_increment_nesting() - 1  # noqa: SLF001
    torch._C._vmapmode_decrement_nesting()  # noqa: SLF001
    axes = [0 if _is_batch(each) else None for each in operands]
    whole = [
        torch._remove_batch_dim(each, level, 1, 0) if _is_batch(each) else each  # noqa: SLF001
        for each in operands
    ]
    results = _mapped(request, whole, axes, len(whole[axes.index(0)]))
    return [torch._add_batch_dim(result, 0, level) for result in results]  # noqa: SLF001


# In a compiled graph, a request is a custom operation, whose arguments are tensors and numbers.


@torch.compiler.assume_constant_result  # So it runs while the graph is built.
def _register(function: Function) -> None:
    _compiled_functions[id(function)] = function


def _request_of(key: int, along: list[int], by: list[int]) -> Request:
    return Request(
        _compiled_functions[key], "gradient" if by else "values", tuple(along), tuple(by)
    )


@torch.library.custom_op("wideqnn::request", mutates_args=())
def _compiled_request(
    key: int, outputs: int, along: list[int], by: list[int], operands: list[torch.Tensor]
) -> list[torch.Tensor]:
    results = _request_of(key, along, by)(*map(_as_array, operands))
    return [_as_tensor(result).contiguous() for result in results]


@_compiled_request.register_fake
def _(key: int, outputs: int, along: list[int], by: list[int], operands: Any) -> list[Any]:
    theta, X = operands[:2]
    shapes = [operands[each].shape for each in by] or [(theta.shape[0], X.shape[0], outputs)]
    return [theta.new_empty(shape, dtype=torch.float64) for shape in shapes]


def _apply_in_graph(request: Request, *operands: Any) -> Sequence[Any]:
    numbers = id(request.function), request.function.num_outputs
    return _compiled_request(*numbers, list(request.along), list(request.by), list(operands))


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    key, _, along, by, operands = inputs
    ctx.request = _request_of(key, along, by)
    ctx.needed = [operand.requires_grad for operand in operands]
    ctx.save_for_backward(*operands)


def _pull_back_in_graph(context: Any, cotangents: Any) -> tuple[Any, ...]:
    request = context.request
    gradients = request.pull_back(
        _apply_in_graph, context.saved_tensors, cotangents, context.needed
    )
    # PyTorch takes an empty list for one of tensors.
    return None, None, *(None if each else [] for each in (request.along, request.by)), gradients


_compiled_request.register_autograd(_pull_back_in_graph, setup_context=_remember)


def _as_array(tensor: Any) -> Floats:
    """A copy in float64."""
    if tensor.is_cuda:
        return as_cupy(tensor.double()).copy()
    tensor = tensor.float() if tensor.dtype is torch.bfloat16 else tensor  # NumPy lacks that type.
    return tensor.numpy(force=True).astype(np.float64)


def _as_tensor(array: Floats) -> Any:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array)


def _refuse_tracing() -> None:
    """A tracer of tensor operations sees none of the engine's, and would record a constant."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if torch.jit.is_tracing() or (proxies is not None and proxies.get_proxy_mode() is not None):
        raise UnsupportedError(
            "A wideqnn model cannot be traced by make_fx, torch.export or torch.jit.trace, as it "
            "computes outside PyTorch. Use torch.compile, or trace only the layers around it."
        )
