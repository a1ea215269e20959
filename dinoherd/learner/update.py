"""The update step, the same for every loss: `compute_gradients`, `apply_gradients`, then `advance_schedules`."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dinoherd.configs.settings import Settings
from dinoherd.learner.shard_executor import ShardExecutor
from dinoherd.learner.state import LearnerState
from dinoherd.losses.base import Loss, LossBatch, Networks, select_actions
from dinoherd.losses.margin import MarginLoss
from dinoherd.losses.registry import get_loss_entry
from dinoherd.losses.vae import VaeLoss
from dinoherd.models.fields import get_action_masks
from dinoherd.models.host_copy import HostCopy
from dinoherd.models.rng import make_generator, use_generator
from dinoherd.replay.buffer import Batch

type Gradients = tuple[Tensor, ...]


class _ShardResult(NamedTuple):
    gradients: Gradients
    priorities: Tensor
    metrics: dict[str, Tensor]  # each [shard size]


class Updater:
    def __init__(
        self,
        state: LearnerState,
        settings: Settings,
        executor: ShardExecutor,
        *,
        seed: int = 0,
        has_demonstrations: bool = False,
    ) -> None:
        self.state = state
        self.update_count = 0
        self.budget_fraction = 0.0
        device = state.master_parameters[0].device
        shard_seeds = np.random.SeedSequence(seed).generate_state(executor.shard_count).tolist()
        self.generators = [make_generator(device, shard_seed) for shard_seed in shard_seeds]
        self._settings = settings
        self._executor = executor
        self._networks = Networks(state.compute_network, state.target_network)
        self.metric_sums: dict[str, Tensor] = {}  # of each batch mean, over the updates since `reset_metrics`
        self._losses: list[Loss] = [get_loss_entry(settings).build(settings)]
        if state.online_network.decoder:
            self._losses.append(VaeLoss(settings.learner.reconstruction_weight, settings.learner.kl_weight))
        self._margin_weight: Tensor | None = None
        if has_demonstrations:
            # A tensor, because a CUDA graph would capture a Python float as a constant.
            self._margin_weight = state.master_parameters[0].new_tensor(settings.demos.weight)
            self._losses.append(MarginLoss(settings.demos.margin, self._margin_weight))

    def compute_gradients(self, batch: Batch) -> tuple[list[Gradients], Tensor]:
        """Returns the gradients of each shard of the batch, and each sample's new priority."""
        batch_size = len(batch.ids)
        shard_count = self._executor.shard_count
        shards = map(Batch._make, zip(*(column.chunk(shard_count) for column in batch), strict=True))
        results = self._executor.run(
            [
                partial(self._backpropagate, shard, batch_size, generator)
                for shard, generator in zip(shards, self.generators, strict=False)
            ]
        )
        for name in results[0].metrics:
            self._record_metric(name, torch.cat([result.metrics[name] for result in results]).mean())
        return [result.gradients for result in results], torch.cat([result.priorities for result in results])

    def _backpropagate(self, shard: Batch, batch_size: int, generator: torch.Generator) -> _ShardResult:
        with use_generator(generator):
            batch = self._run_online_network(shard)
            main_output, *auxiliary_outputs = [loss(self._networks, batch) for loss in self._losses]
        loss, priorities, _ = main_output
        assert priorities is not None
        metrics = dict(main_output.metrics)
        for output in auxiliary_outputs:
            loss = loss + output.loss
            metrics |= output.metrics
        gradients = torch.autograd.grad(loss.sum() / batch_size, self.state.compute_parameters, materialize_grads=True)
        action_q = select_actions(batch.predictions.q_values.detach(), batch.actions)
        metrics |= {"loss": loss, "q": action_q, "td_error": priorities}
        return _ShardResult(gradients, priorities.detach(), {name: value.detach() for name, value in metrics.items()})

    def _run_online_network(self, shard: Batch) -> LossBatch:
        network = self._networks.online
        inputs = network.preprocess(shard.observations)
        encoding = network.encode(inputs)
        return LossBatch(
            inputs=inputs,
            actions=shard.actions,
            rewards=shard.rewards,
            discounts=shard.discounts,
            next_inputs=network.preprocess(shard.next_observations),
            weights=shard.weights,
            is_demonstration=shard.ids < 0,
            encoding=encoding,
            predictions=network.head(encoding.features),
            action_masks=get_action_masks(shard.observations, network.spec),
            next_action_masks=get_action_masks(shard.next_observations, network.spec),
        )

    @torch.no_grad()
    def apply_gradients(self, shard_gradients: list[Gradients]) -> None:
        state = self.state
        gradients, *other_shards = shard_gradients
        for other_gradients in other_shards:
            torch._foreach_add_(gradients, other_gradients)
        torch._foreach_copy_(state.optimizer.gradients, gradients)
        max_norm = self._settings.learner.max_grad_norm
        norm = torch.nn.utils.clip_grad_norm_(state.master_parameters, max_norm)
        self._record_metric("grad_norm", norm)
        state.optimizer.step()
        state.sync_compute_network()

    def advance_schedules(self) -> None:
        """Runs everything that depends on the update count, and so cannot be in a CUDA graph."""
        settings = self._settings.learner
        self.set_update_count(self.update_count + 1)
        # The average spans at most a tenth of the run, so that the initial weights decay quickly.
        self.state.update_ema(1 / min(settings.average_updates, 1 + self.update_count // 10))
        if self.update_count % settings.target_every == 0:
            self.state.sync_target_network()

    def set_update_count(self, update_count: int) -> None:
        self.update_count = update_count
        learner, demos = self._settings.learner, self._settings.demos
        decay_fraction = 0.0
        if learner.lr_decay_updates == "budget":
            decay_fraction = self.budget_fraction
        elif learner.lr_decay_updates:
            decay_fraction = min(1.0, update_count / learner.lr_decay_updates)
        self.state.optimizer.set_learning_rate(learner.lr * (1 - decay_fraction * (1 - learner.lr_floor)))
        if self._margin_weight is not None:  # annealed to 0, so that the agent can surpass the demonstrations
            fade_fraction = max(0, update_count - demos.pretrain_updates) / demos.fade_updates
            self._margin_weight.fill_(demos.weight * max(0, 1 - fade_fraction))

    def get_metric_sums(self) -> dict[str, float]:
        """Waits for the device."""
        return {name: total.item() for name, total in HostCopy(self.metric_sums).wait().items()}

    def reset_metrics(self) -> None:
        for total in self.metric_sums.values():
            total.zero_()

    def _record_metric(self, name: str, value: Tensor) -> None:
        if name in self.metric_sums:
            self.metric_sums[name].add_(value)
        else:
            self.metric_sums[name] = value.clone()
