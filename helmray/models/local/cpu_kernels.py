"""Faster float32 kernels on x86 CPUs. The arithmetic is the same, in another order."""

import platform
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

# The number of rows for which oneDNN lays a weight out. It serves any other number too.
_TYPICAL_ROWS = 256


class PackedLinear(nn.Module):
    """A linear layer whose weight is stored in oneDNN's layout, so that no call has to rearrange it."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        self.bias = None if bias is None else bias.clone()

    def forward(self, rows: Tensor) -> Tensor:
        result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, "none", [], "")
        return result


def can_speed_up(network: Any) -> bool:
    return (
        network.device.type == "cpu"
        and network.dtype == torch.float32
        and platform.machine() in ("x86_64", "AMD64")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def speed_up(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, PackedLinear(child.weight.detach(), child.bias))
            elif type(child) is Conv1D:
                setattr(parent, name, PackedLinear(child.weight.detach().T, child.bias))
            elif type(child) is NewGELUActivation:  # The same formula, as one operation and not eight.
                setattr(parent, name, nn.GELU(approximate="tanh"))
            else:
                continue
            if isinstance(child, nn.Linear | Conv1D):
                del child.weight
    # What is left still points into the mapped checkpoint, and would keep all of that in memory.
    for parameter in network.parameters():
        parameter.data = parameter.data.clone()
