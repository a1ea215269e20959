"""The interface between a loss and the update step, which adds sharding, precision, clipping and CUDA capture."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor

from dinoherd.models.encoders.base import Encoding
from dinoherd.models.heads import QOutput
from dinoherd.models.network import Inputs, QNetwork

_MASKED_VALUE = -1e30  # finite, so that a probability of 0 times its logarithm is 0


class Networks(NamedTuple):
    online: QNetwork
    target: QNetwork


class LossBatch(NamedTuple):
    """Transitions with preprocessed observations, and the online pass over `inputs` that all losses share."""

    inputs: Inputs
    actions: Tensor
    rewards: Tensor  # n-step discounted sums
    discounts: Tensor  # of the bootstrap value; 0 after termination
    next_inputs: Inputs  # the observations to bootstrap from
    weights: Tensor  # importance weights, at most 1
    is_demonstration: Tensor
    encoding: Encoding
    predictions: QOutput
    action_masks: Tensor | None = None  # [batch, actions], true for each allowed action; None if the env has no masks
    next_action_masks: Tensor | None = None


class LossOutput(NamedTuple):
    """Every tensor is [batch]. The priorities are absolute TD errors, and only an auxiliary loss may omit them."""

    loss: Tensor
    priorities: Tensor | None = None
    metrics: Mapping[str, Tensor] = {}


# A loss must not synchronize with the host, and its shapes must not depend on tensor values.
type Loss = Callable[[Networks, LossBatch], LossOutput]


def mask_actions(values: Tensor, action_masks: Tensor | None) -> Tensor:
    """Returns [..., action_count] values in which no maximum or softmax selects a masked action."""
    return values if action_masks is None else values.where(action_masks, _MASKED_VALUE)


def select_actions(values: Tensor, actions: Tensor) -> Tensor:
    """Returns values[..., action] for [..., action_count] values and [...] actions."""
    return values.gather(-1, actions[..., None]).squeeze(-1)


def select_distributions(distributions: Tensor, actions: Tensor) -> Tensor:
    """Returns distributions[i, actions[i]] for [batch, action_count, atoms] distributions."""
    indices = actions[:, None, None].expand(-1, 1, distributions.shape[2])
    return distributions.gather(1, indices).squeeze(1)
