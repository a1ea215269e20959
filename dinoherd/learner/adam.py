"""Adam through torch's functional interface. Its optimizer classes import the compiler, which delays startup."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, parameters: Mapping[str, Tensor], learning_rate: float, eps: float) -> None:
        self._names = list(parameters)
        self._parameters = list(parameters.values())
        self._eps = eps
        # The fused kernel iterates in memory order, so these must have their parameter's layout.
        self.gradients = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._state = {
            "exp_avg": [torch.zeros_like(parameter) for parameter in self._parameters],
            "exp_avg_sq": [torch.zeros_like(parameter) for parameter in self._parameters],
            "step": [parameter.new_zeros(()) for parameter in self._parameters],
        }
        self.learning_rate: Tensor | float = learning_rate
        if self._parameters[0].is_cuda:  # a CUDA graph would capture a Python float as a constant
            self.learning_rate = self._parameters[0].new_tensor(learning_rate)

    def set_learning_rate(self, learning_rate: float) -> None:
        if isinstance(self.learning_rate, Tensor):
            self.learning_rate.fill_(learning_rate)
        else:
            self.learning_rate = learning_rate

    def step(self) -> None:
        adam(
            params=self._parameters,
            grads=self.gradients,
            exp_avgs=self._state["exp_avg"],
            exp_avg_sqs=self._state["exp_avg_sq"],
            max_exp_avg_sqs=[],
            state_steps=self._state["step"],
            fused=True,
            capturable=isinstance(self.learning_rate, Tensor),
            lr=self.learning_rate,
            eps=self._eps,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )

    def get_state(self) -> dict[str, Tensor]:
        """Returns the live tensors, named `PARAMETER/exp_avg`, `PARAMETER/exp_avg_sq` and `PARAMETER/step`."""
        return {
            f"{name}/{key}": tensor
            for key, tensors in self._state.items()
            for name, tensor in zip(self._names, tensors, strict=True)
        }

    def set_state(self, state: Mapping[str, Tensor]) -> None:
        live_state = self.get_state()
        for name, tensor in state.items():
            live_state[name].copy_(tensor)
