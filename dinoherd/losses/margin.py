"""The large-margin loss on demonstrations (DQfD: Hester et al., 2018)."""

from dataclasses import dataclass

from torch import Tensor

from dinoherd.losses.base import LossBatch, LossOutput, Networks, mask_actions


def compute_margin_loss(q_values: Tensor, actions: Tensor, margin: float, action_masks: Tensor | None = None) -> Tensor:
    """max_b [Q(s, b) + margin * (b != a)] - Q(s, a) over the allowed b, for [batch, actions] Q-values."""
    action_q = q_values.gather(1, actions[:, None])
    with_margin = mask_actions(q_values + margin, action_masks).scatter(1, actions[:, None], action_q)
    return with_margin.amax(dim=1) - action_q.squeeze(1)


@dataclass(frozen=True)
class MarginLoss:
    margin: float
    weight: Tensor  # a scalar that the update step anneals in place

    def __call__(self, networks: Networks, batch: LossBatch) -> LossOutput:
        loss = compute_margin_loss(batch.predictions.q_values, batch.actions, self.margin, batch.action_masks)
        return LossOutput((self.weight * loss).where(batch.is_demonstration, 0))
