"""The tensors that the learner trains and checkpoints."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dinoherd.configs.settings import LearnerSettings
from dinoherd.learner.adam import Adam
from dinoherd.models.network import QNetwork

type TensorGroups = dict[str, Mapping[str, Tensor]]


class LearnerState:
    """`online_network` holds the fp32 master parameters. Passes run on `compute_network`, its copy in `dtype`.

    `ema_network` is evaluated and saved as the policy. Each update changes the greedy action in a few states,
    and an exponential moving average of the parameters smooths that out.
    """

    def __init__(self, network: QNetwork, settings: LearnerSettings, dtype: torch.dtype) -> None:
        self.online_network = network
        self.target_network = network.clone_with_dtype(dtype)
        self.compute_network = network.clone_with_dtype(dtype, share_buffers=True).train()
        self.ema_network = network
        if settings.average_updates > 1:
            self.ema_network = network.clone_with_dtype(torch.float32, share_buffers=True)
        self.parameter_names = list(_get_trainable_parameters(network))
        self.master_parameters = list(_get_trainable_parameters(network).values())
        self.compute_parameters = list(_get_trainable_parameters(self.compute_network).values())
        self._ema_parameters = list(_get_trainable_parameters(self.ema_network).values())
        self.optimizer = Adam(_get_trainable_parameters(network), settings.lr, settings.adam_eps)
        for parameter, gradient in zip(self.master_parameters, self.optimizer.gradients, strict=True):
            parameter.grad = gradient

    @torch.no_grad()
    def sync_compute_network(self) -> None:
        torch._foreach_copy_(self.compute_parameters, self.master_parameters)

    def sync_target_network(self) -> None:
        self.target_network.load_state_dict(self.online_network.state_dict())

    @torch.no_grad()
    def update_ema(self, weight: float) -> None:
        if self.ema_network is not self.online_network:
            torch._foreach_lerp_(self._ema_parameters, self.master_parameters, weight)

    def get_state(self) -> TensorGroups:
        """The group names are those of the checkpoint format."""
        return {
            "policy": self.online_network.state_dict(),
            "target": self.target_network.state_dict(),
            "average": self.ema_network.state_dict(),
            "optimizer": self.optimizer.get_state(),
        }

    def set_state(self, groups: TensorGroups) -> None:
        self.online_network.load_state_dict(groups["policy"])
        self.target_network.load_state_dict(groups["target"])
        if self.ema_network is not self.online_network:
            self.ema_network.load_state_dict(groups["average"])
        self.optimizer.set_state(groups["optimizer"])
        self.sync_compute_network()


def _get_trainable_parameters(network: QNetwork) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
