"""ReLU and ELU in the forms that are fastest on a CPU. They may overwrite their input."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import elu


class _BitwiseReLU(torch.autograd.Function):
    """A bf16 has the sign of its bits read as int16, and the int16 CPU kernels skip the conversion to fp32."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        x.view(torch.int16).clamp_min_(0)
        context.mark_dirty(x)
        context.save_for_backward(x)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        bits = context.saved_tensors[0].view(torch.int16)
        masked: Tensor = torch.ops.aten.threshold_backward(gradient.view(torch.int16), bits, 0)
        return masked.view(torch.bfloat16)


class _FastELU(torch.autograd.Function):
    """torch's ELU spends ten times a convolution's time in `expm1`. bf16 has few enough values for a lookup table."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        if x.dtype == torch.bfloat16:
            bits = x.view(torch.uint16).as_strided((x.numel(),), (1,))  # in memory order
            y = _get_elu_table().index_select(0, bits.int()).as_strided(x.shape, x.stride())
        else:
            y = torch.maximum(x, x.clamp_max(0).exp_().sub_(1))
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        result: Tensor = torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, context.saved_tensors[0])
        return result


@cache
def _get_elu_table() -> Tensor:
    return elu(torch.arange(1 << 16).to(torch.int16).view(torch.bfloat16))


class Activation(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def forward(self, x: Tensor) -> Tensor:
        return apply_activation(x, self._name)


def apply_activation(x: Tensor, name: str) -> Tensor:
    use_cpu_kernels = x.is_cpu and not torch.compiler.is_exporting()
    if name == "elu":
        result: Tensor = _FastELU.apply(x) if use_cpu_kernels else elu(x)
    elif use_cpu_kernels and x.dtype == torch.bfloat16:
        result = _BitwiseReLU.apply(x)
    else:
        result = x.relu_()
    return result
