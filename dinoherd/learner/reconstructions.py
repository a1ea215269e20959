"""Renders a `cvae`'s reconstructions for the run's report."""

import torch
from torch import Tensor

from dinoherd.models.encoders.cvae import VaeDecoder
from dinoherd.models.network import QNetwork
from dinoherd.models.preprocessor import ObservationPreprocessor


@torch.no_grad()
def render_reconstructions(network: QNetwork, observations: Tensor) -> bytes:
    """Returns a PGM image with each observation's newest frame above its reconstruction."""
    assert isinstance(network.decoder, VaeDecoder) and isinstance(network.inputs, ObservationPreprocessor)
    inputs = network.preprocess(observations)
    assert isinstance(inputs, Tensor)
    frames = network.decoder.select_newest_frame(inputs)
    latent_mean = network.encode(inputs).activations["latent_mean"]
    reconstructions = network.decoder(latent_mean).view(frames.shape) / network.decoder.frame_scale
    rows = [torch.hstack(network.inputs.restore_grayscale(images).unbind()) for images in (frames, reconstructions)]
    image = torch.vstack(rows).cpu().numpy()
    height, width = image.shape
    return b"P5 %d %d 255\n" % (width, height) + image.tobytes()
