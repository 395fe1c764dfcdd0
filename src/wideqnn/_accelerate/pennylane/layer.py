"""The stand-in for a TorchLayer."""

import copy
from typing import Any

import torch
from pennylane.qnn import TorchLayer

from wideqnn._accelerate.pennylane.qnode import AcceleratedQNode, accelerated_qnode


class AcceleratedLayer(TorchLayer):
    """It takes a trace's values as one tensor, where a TorchLayer would join them one by one."""

    @torch.compiler.disable
    def _evaluate_qnode(self, x: Any) -> Any:
        weights = {name: weight.to(x) for name, weight in self.qnode_weights.items()}
        if isinstance(self.qnode, AcceleratedQNode):
            values = self.qnode.joined_results({self.input_arg: x, **weights}, x.shape[:-1])
            if values is not None:
                return values.to(x.dtype).to(x.device)
        return super()._evaluate_qnode(x)


def accelerated_layer(source: Any) -> Any:
    # A subclass may compute anything, so it keeps its own code.
    layer: Any = object.__new__(AcceleratedLayer if type(source) is TorchLayer else type(source))
    for name, value in vars(source).items():
        # The tables of parameters and hooks are copied, and what they hold is shared.
        vars(layer)[name] = copy.copy(value) if isinstance(value, dict | set) else value
    layer.qnode = accelerated_qnode(source.qnode)
    return layer
