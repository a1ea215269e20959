"""An actor's copies of the online and target networks, on its CPU or on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dinoherd.configs.settings import Settings
from dinoherd.models.cuda_graph import CudaGraphRunner
from dinoherd.models.encoders.registry import get_encoder_entry
from dinoherd.models.gpu import translate_out_of_memory
from dinoherd.models.hardware import CPU, choose_dtype, choose_inference_device
from dinoherd.models.host_copy import HostCopy
from dinoherd.models.network import QNetwork
from dinoherd.models.rng import make_generator, use_generator
from dinoherd.models.weights import Weights, load_weights
from dinoherd.specs import EnvSpec

_OUT_OF_MEMORY_HINT = "lower actors.count or actors.games, set actors.device=cpu"


class ActorNetworks:
    """The online network, followed by the target network if the initial priorities need it."""

    @translate_out_of_memory("an actor", _OUT_OF_MEMORY_HINT)
    def __init__(self, spec: EnvSpec, settings: Settings, seed: int) -> None:
        self._device = choose_inference_device(settings)
        # `learner.precision=bf16` must not force an actor to emulate it.
        precision = "fp32" if settings.learner.precision == "fp32" else "auto"
        dtype = choose_dtype(precision, self._device, spec, settings.model)
        network = QNetwork(spec, settings.model).to(self._device)
        network_count = 2 if settings.replay.needs_td_errors else 1
        self._networks = [network.clone_with_dtype(dtype) for _ in range(network_count)]
        self._generator = make_generator(self._device, seed)
        self._supports_graph_capture = get_encoder_entry(spec, settings.model).supports_graph_capture
        self._cuda_passes: dict[int, _CudaPass] = {}  # by batch size

    def set_weights(self, weights: Weights) -> None:
        for network, data in zip(self._networks, weights, strict=False):
            load_weights(network, data)

    def compute_q_values(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        """Returns [networks, envs, actions]."""
        inputs = torch.from_numpy(observations)
        if self._device == CPU:
            with torch.inference_mode():
                return self._predict(inputs).numpy()
        # A capture in inference mode would make the default generator's state unusable for an inline learner's graph.
        with torch.no_grad(), translate_out_of_memory("an actor", _OUT_OF_MEMORY_HINT):
            if len(inputs) not in self._cuda_passes:
                self._cuda_passes[len(inputs)] = _CudaPass(
                    self._predict, inputs, self._generator, use_graph=self._supports_graph_capture
                )
            return self._cuda_passes[len(inputs)](inputs).numpy()

    def _predict(self, observations: Tensor) -> Tensor:
        inputs = self._networks[0].preprocess(observations)
        with use_generator(self._generator):
            return torch.stack([network.predict(inputs).q_values for network in self._networks])


class _CudaPass:
    """Runs `predict` on host tensors like `example`. A CUDA graph needs its input and output at fixed addresses."""

    def __init__(
        self, predict: Callable[[Tensor], Tensor], example: Tensor, generator: torch.Generator, *, use_graph: bool
    ) -> None:
        self._predict = predict
        self._pinned_inputs = torch.empty(example.shape, dtype=example.dtype, pin_memory=True)
        self._inputs = torch.empty_like(self._pinned_inputs, device=generator.device)
        self._outputs = torch.empty(0)
        self._run: Callable[[], None] = self._compute_outputs
        if use_graph:
            self._run = CudaGraphRunner(self._compute_outputs, generator.device, [generator])

    def __call__(self, inputs: Tensor) -> Tensor:
        self._pinned_inputs.copy_(inputs)
        self._inputs.copy_(self._pinned_inputs, non_blocking=True)
        self._run()
        return HostCopy({"outputs": self._outputs}).wait()["outputs"]

    def _compute_outputs(self) -> None:
        self._outputs = self._predict(self._inputs)
