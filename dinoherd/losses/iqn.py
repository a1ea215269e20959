"""The quantile Huber loss of implicit quantile networks (Dabney et al., 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from dinoherd.configs.settings import Settings
from dinoherd.losses.backup import compute_batch_backup
from dinoherd.losses.base import LossBatch, LossOutput, Networks, select_distributions


def compute_quantile_loss(quantiles: Tensor, fractions: Tensor, target_samples: Tensor) -> Tensor:
    """sum_i mean_j |fraction_i - [error_ij < 0]| * huber(error_ij), with error_ij = target_sample_j - quantile_i."""
    errors = target_samples[:, None, :] - quantiles[:, :, None]
    asymmetry = torch.where(errors < 0, 1 - fractions[:, :, None], fractions[:, :, None])
    losses = asymmetry * huber_loss(errors, torch.zeros_like(errors), reduction="none")
    return losses.mean(dim=2).sum(dim=1)


@dataclass(frozen=True)
class IqnLoss:
    settings: Settings

    def __call__(self, networks: Networks, batch: LossBatch) -> LossOutput:
        _, all_quantiles, fractions = batch.predictions
        backup, target_output = compute_batch_backup(networks, batch, self.settings)
        assert all_quantiles is not None and fractions is not None and target_output.distribution is not None
        next_samples = (backup.action_weights[..., None] * target_output.distribution).sum(dim=1)
        target_samples = (backup.rewards + backup.bonuses)[:, None] + next_samples
        quantiles = select_distributions(all_quantiles, batch.actions)
        loss = compute_quantile_loss(quantiles, fractions, target_samples)
        td_errors = target_samples.mean(dim=1) - quantiles.detach().mean(dim=1)
        return LossOutput(batch.weights * loss, priorities=td_errors.abs())
