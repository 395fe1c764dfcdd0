"""A model as an operation of PyTorch, with derivatives of any order and a rule for `vmap`."""

import inspect
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from wideqnn._arrays import Floats
from wideqnn._errors import UnsupportedError
from wideqnn._gpu_arrays import as_cupy
from wideqnn._interop.derivatives import refuse_complex
from wideqnn._interop.request import Request
from wideqnn._models.function import INPUTS, WEIGHTS, Function


def values_of(function: Function, theta: Any, X: Any) -> Any:
    """The values (S, n, C) at the tensors theta (S, P) and X (n, d), of any real type and device.

    They are float64, and on the CPU unless the function and one of the tensors are on the GPU.
    """
    on_gpu = function.device.name == "cuda" and (theta.is_cuda or X.is_cuda)
    device = "cuda" if on_gpu else "cpu"
    return _values_of(function, _as_doubles(theta, device), _as_doubles(X, device))


def _as_doubles(tensor: Any, device: str) -> Any:
    """A copy, so that the caller may change its own tensor before the backward pass.

    Apple's GPUs have no float64, and casting while moving from one can give zeros. So it moves first.
    """
    if tensor.is_complex():
        refuse_complex("A model's inputs and weights")
    return tensor.to(device).to(torch.float64, copy=True)


@torch.compiler.disable  # The compiler cannot trace the engine.
def _values_of(function: Function, theta: Any, X: Any) -> Any:
    return _apply(Request(function), theta, X)[0]


def _apply(request: Request, *operands: Any, kept: Sequence[Floats] = ()) -> Sequence[Any]:
    return _Operation.apply(_Call(request, operands, kept), *operands)


class _Call:
    """One request. It may keep its Jacobians, or take those that its forward pass kept."""

    def __init__(self, request: Request, operands: Sequence[Any], kept: Sequence[Floats]) -> None:
        self.request = request
        self.kept = kept
        self._keeps_by: tuple[int, ...] = ()
        theta, X = operands[:2]
        if torch.is_grad_enabled() and request.keeps_jacobian(theta.shape[0] * X.shape[0]):
            if X.requires_grad:
                self._keeps_by = (WEIGHTS, INPUTS)
            elif theta.requires_grad:
                self._keeps_by = (WEIGHTS,)

    def results(self, *arrays: Floats) -> list[Floats]:
        request = self.request
        if self._keeps_by:
            with_jacobians = Request(request.function, "jacobian", request.along, self._keeps_by)
            values, *self.kept = with_jacobians(*arrays)
            return [values]
        if request.kind == "gradient" and max(request.by) < len(self.kept):
            sums = "snc,sncp->sp", "snc,sncd->nd"
            return [np.einsum(sums[each], arrays[-1], self.kept[each]) for each in request.by]
        return request(*arrays)

    def apply_related(self, request: Request, *operands: Any) -> Sequence[Any]:
        """Apply a request that differentiates this one."""
        is_own_gradient = request.kind == "gradient" != self.request.kind
        if is_own_gradient and request.along == self.request.along:
            return _apply(request, *operands, kept=self.kept)
        return _apply(request, *operands)


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> tuple[Any, ...]:
        _refuse_tracing()
        call, *operands = arguments
        return tuple(map(_as_tensor, call.results(*map(_as_array, operands))))

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.call, *operands = inputs
        context.set_materialize_grads(False)
        context.save_for_backward(*operands)
        context.save_for_forward(*operands)

    @staticmethod
    @torch.compiler.disable
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        call = context.call
        needed = context.needs_input_grad[1:]
        operands = context.saved_tensors
        return None, *call.request.pull_back(call.apply_related, operands, cotangents, needed)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        return tuple(context.call.request.push_forward(_apply, context.saved_tensors, tangents))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], call: _Call, *operands: Any) -> Any:
        results = call.request.mapped(torch, _apply, operands, axes[1:])
        if results is None:
            each = partial(_apply_to_slice, call.request, operands, axes[1:])
            slices = zip(*map(each, range(info.batch_size)), strict=True)
            results = list(map(torch.stack, slices))
        return tuple(results), (0,) * len(results)


# PyTorch asks for this at every call, and to work it out takes longer than a small circuit does.
_Operation.forward.__signature__ = inspect.signature(_Operation.forward)  # type: ignore[attr-defined]


def _apply_to_slice(
    request: Request, operands: Sequence[Any], axes: Sequence[int | None], index: int
) -> Sequence[Any]:
    pairs = zip(operands, axes, strict=True)
    sliced = [each if axis is None else each.select(axis, index) for each, axis in pairs]
    return _apply(request, *sliced)


def _as_array(tensor: Any) -> Floats:
    return as_cupy(tensor.contiguous()) if tensor.is_cuda else tensor.numpy(force=True)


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
