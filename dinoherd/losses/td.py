"""The Huber loss on the TD error of scalar Q-values."""

from dataclasses import dataclass

from torch.nn.functional import huber_loss

from dinoherd.configs.settings import Settings
from dinoherd.losses.backup import compute_batch_backup
from dinoherd.losses.base import LossBatch, LossOutput, Networks, select_actions


@dataclass(frozen=True)
class TdLoss:
    settings: Settings

    def __call__(self, networks: Networks, batch: LossBatch) -> LossOutput:
        backup, target_output = compute_batch_backup(networks, batch, self.settings)
        td_targets = backup.compute_targets(target_output.q_values)
        action_q = select_actions(batch.predictions.q_values, batch.actions)
        loss = huber_loss(action_q, td_targets, reduction="none")
        return LossOutput(batch.weights * loss, priorities=(td_targets - action_q.detach()).abs())
