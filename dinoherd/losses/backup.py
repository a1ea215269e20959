"""The Bellman backup that every built-in loss regresses to. Actors compute their initial priorities with it too."""

from typing import NamedTuple

import torch
from torch import Tensor

from dinoherd.configs.settings import Settings
from dinoherd.losses.base import LossBatch, Networks, mask_actions, select_actions
from dinoherd.models.heads import QOutput

_MIN_MUNCHAUSEN_BONUS = -1.0


class ActionValues(NamedTuple):
    q_values: Tensor  # [..., actions]
    action_masks: Tensor | None = None  # [..., actions]: true for each allowed action


class Backup(NamedTuple):
    """The TD target is reward + sum_a action_weights[a] * target_value(s', a) + bonus."""

    rewards: Tensor  # [...]: n-step discounted sums
    action_weights: Tensor  # [..., actions]: the discount times the bootstrap policy
    bonuses: Tensor  # [...]: the action-gap, log-policy and entropy terms

    def compute_targets(self, target_q: Tensor) -> Tensor:
        return self.rewards + (self.action_weights * target_q).sum(dim=-1) + self.bonuses


def compute_backup(
    rewards: Tensor,
    discounts: Tensor,
    actions: Tensor,
    online: ActionValues,
    selector: ActionValues,
    settings: Settings,
) -> Backup:
    """Takes [...] transitions, the `online` network's values at s, and the `selector`'s at s'.

    The selector is the online network in double DQN, and otherwise the target network. Every maximum and softmax
    is over the allowed actions.

    Advantage learning (Bellemare et al., 2016) subtracts gap * [max_b Q(s, b) - Q(s, a)]. That keeps the best
    action's value and multiplies the action gap by 1 / (1 - gap), so that noise changes the argmax less often.
    Munchausen learning (Vieillard et al., 2020) is its soft form: with pi = softmax(Q / tau), it adds
    alpha * tau * log pi(a | s), and bootstraps from pi with an entropy bonus.
    """
    q_values = mask_actions(*online)
    selector_q = mask_actions(*selector)
    bonuses = torch.zeros_like(rewards)
    if gap := settings.returns.gap:
        bonuses -= gap * (q_values.amax(dim=-1) - select_actions(online.q_values, actions))
    alpha, tau = settings.loss.munchausen_alpha, settings.loss.munchausen_tau
    if not alpha:
        greedy_actions = selector_q.argmax(dim=-1, keepdim=True)
        return Backup(rewards, torch.zeros_like(selector_q).scatter_(-1, greedy_actions, discounts[..., None]), bonuses)
    log_policy = select_actions((q_values / tau).log_softmax(dim=-1), actions)
    bonuses += alpha * (tau * log_policy).clamp_min(_MIN_MUNCHAUSEN_BONUS)
    next_log_policy = (selector_q / tau).log_softmax(dim=-1)
    action_weights = discounts[..., None] * next_log_policy.exp()
    bonuses -= tau * (action_weights * next_log_policy).sum(dim=-1)
    return Backup(rewards, action_weights, bonuses)


@torch.no_grad()
def compute_batch_backup(networks: Networks, batch: LossBatch, settings: Settings) -> tuple[Backup, QOutput]:
    """Returns the backup, and the target network's output at the next observations."""
    target_output = networks.target.predict(batch.next_inputs)
    selector_output = networks.online.predict(batch.next_inputs) if settings.returns.double else target_output
    online = ActionValues(batch.predictions.q_values, batch.action_masks)
    selector = ActionValues(selector_output.q_values, batch.next_action_masks)
    return compute_backup(batch.rewards, batch.discounts, batch.actions, online, selector, settings), target_output
