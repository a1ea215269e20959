"""HL-Gauss (Farebrother et al., 2024): cross-entropy to a Gaussian histogram around the TD target."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dinoherd.configs.settings import Settings
from dinoherd.losses.backup import compute_batch_backup
from dinoherd.losses.base import LossBatch, LossOutput, Networks, select_actions, select_distributions

_STD_IN_BINS = 0.75


def compute_gaussian_histograms(means: Tensor, edges: Tensor) -> Tensor:
    """Returns [batch, bins] probabilities, for [batch] means that lie within the evenly spaced [bins + 1] edges."""
    std = _STD_IN_BINS * (edges[1] - edges[0])
    cdf = torch.special.ndtr((edges - means[:, None]) / std)
    probabilities: Tensor = cdf.diff(dim=1) / (cdf[:, -1:] - cdf[:, :1])
    return probabilities


@dataclass(frozen=True)
class HlGaussLoss:
    settings: Settings

    def __call__(self, networks: Networks, batch: LossBatch) -> LossOutput:
        q_values, logits, edges = batch.predictions
        assert logits is not None and edges is not None
        backup, target_output = compute_batch_backup(networks, batch, self.settings)
        max_value = self.settings.model.max_value
        td_targets = backup.compute_targets(target_output.q_values).clamp(-max_value, max_value)
        log_probabilities = select_distributions(logits, batch.actions).log_softmax(dim=1)
        loss = -(compute_gaussian_histograms(td_targets, edges) * log_probabilities).sum(dim=1)
        td_errors = td_targets - select_actions(q_values.detach(), batch.actions)
        return LossOutput(batch.weights * loss, priorities=td_errors.abs())
