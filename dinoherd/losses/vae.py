"""The reconstruction and KL losses of the `cvae` encoder."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dinoherd.losses.base import LossBatch, LossOutput, Networks
from dinoherd.models.encoders.cvae import VaeDecoder
from dinoherd.models.rng import get_generator


def compute_kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(N(mean, variance) || N(0, 1)) for [batch, latent_size] diagonal Gaussians."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1) / 2


@dataclass(frozen=True)
class VaeLoss:
    reconstruction_weight: float
    kl_weight: float

    def __call__(self, networks: Networks, batch: LossBatch) -> LossOutput:
        decoder = networks.online.decoder
        assert isinstance(decoder, VaeDecoder) and isinstance(batch.inputs, Tensor)
        activations = batch.encoding.activations
        frames = decoder.select_newest_frame(batch.inputs) * decoder.frame_scale
        log_variance = decoder.log_variance(activations["conv_features"]).float().clamp(-12, 4)
        mean = activations["latent_mean"].float()
        noise = torch.empty_like(mean).normal_(generator=get_generator())
        latent = mean + noise * (log_variance / 2).exp()
        errors = decoder(latent.to(frames.dtype)) - frames.flatten(1)
        kl_divergence = compute_kl_divergence(mean, log_variance)
        mean_squared_error = errors.square().mean(dim=1, dtype=torch.float32)
        return LossOutput(self.reconstruction_weight * mean_squared_error + self.kl_weight * kl_divergence)
