"""The learning loop: ingest chunks, update the network, broadcast weights."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import SupportsFloat

import torch
from safetensors.torch import load
from torch import Tensor

from dinoherd.configs.settings import Settings
from dinoherd.configs.warm_start import NO_WARM_START, WarmStart
from dinoherd.errors import RunFailed
from dinoherd.learner.broadcaster import WeightBroadcaster
from dinoherd.learner.checkpoint import load_checkpoint, save_checkpoint
from dinoherd.learner.host_replay import HostReplayUpdate
from dinoherd.learner.ingestor import ChunkIngestor
from dinoherd.learner.placement import Placement, choose_placement
from dinoherd.learner.reconstructions import render_reconstructions
from dinoherd.learner.shard_executor import ShardExecutor
from dinoherd.learner.state import LearnerState
from dinoherd.learner.update import Updater
from dinoherd.metrics.reports import NO_GPU, Counters, LearnerReport, ReplayState, StageTimer
from dinoherd.models.cuda_graph import CudaGraphRunner
from dinoherd.models.gpu import query_gpu_state, translate_out_of_memory
from dinoherd.models.host_copy import HostCopy
from dinoherd.models.network import QNetwork
from dinoherd.models.weights import WeightPublisher, Weights, serialize_tensors
from dinoherd.replay.buffer import Batch, PrioritizedReplayBuffer, compute_buffer_bytes
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.replay.demonstrations import Demonstrations, MixedReplay
from dinoherd.replay.rate_limiter import RateLimiter
from dinoherd.replay.transport.store import VERSIONS_PER_INCARNATION, ChunkReader, StoreUnavailableError
from dinoherd.specs import EnvSpec

_MAX_FIT_BYTES = 64 << 20  # of the observations that the preprocessor is fitted on
_MAX_FIT_SAMPLES = 4096
_FIRST_RECONSTRUCTION_UPDATE = 100
_RECONSTRUCTION_COUNT = 6
_SLOW_METRICS_INTERVAL_SECONDS = 2.0
_OUT_OF_MEMORY_HINT = "lower learner.batch_size or replay.capacity"

type BatchSource = PrioritizedReplayBuffer | Demonstrations | MixedReplay


class Learner:
    @translate_out_of_memory("the learner", _OUT_OF_MEMORY_HINT)
    def __init__(
        self,
        settings: Settings,
        spec: EnvSpec,
        incarnation: int,
        reader: ChunkReader,
        publisher: WeightPublisher,
        checkpoint: bytes | None = None,
        warm_start: WarmStart = NO_WARM_START,
        *,
        asynchronous: bool = False,
    ) -> None:
        """`incarnation` is unique among the run's workers. `checkpoint` is an earlier learner's `get_state()`.

        If `asynchronous`, threads decompress chunks and broadcast weights, which is faster but not reproducible.
        """
        self._settings = settings
        self._incarnation = incarnation
        self._broadcaster = WeightBroadcaster(publisher, asynchronous=asynchronous)
        self._layout = ChunkLayout.from_settings(spec, settings)
        self._timer = StageTimer()

        torch.manual_seed(settings.seed)
        network = QNetwork(spec, settings.model, with_decoder=True)
        if warm_start.weights and not checkpoint:
            network.load_state_dict(network.state_dict() | load(warm_start.weights))
        self._should_fit_preprocessor = network.needs_fit and not warm_start.weights
        placement = choose_placement(settings, self._layout, network)
        torch.set_num_threads(placement.threads_per_shard)
        self._device = placement.device
        self._executor = ShardExecutor(placement.shard_count)
        self._state = LearnerState(network.to(self._device), settings.learner, placement.dtype)
        seed = settings.seed + (incarnation << 16)
        self._updater = Updater(
            self._state, settings, self._executor, seed=seed, has_demonstrations=bool(warm_start.demos)
        )

        batch_size = settings.learner.batch_size
        self._buffer = PrioritizedReplayBuffer(
            self._layout, settings.replay, settings.returns, placement.buffer_device, seed
        )
        self._source: PrioritizedReplayBuffer | MixedReplay = self._buffer
        self._demonstrations: Demonstrations | None = None
        if warm_start.demos:
            self._demonstrations = Demonstrations(warm_start.demos, spec, settings, self._buffer)
            demonstration_count = min(batch_size - 1, math.ceil(settings.demos.share * batch_size))
            self._source = MixedReplay(self._buffer, self._demonstrations, demonstration_count)
        self._limiter = RateLimiter(settings.replay, batch_size, settings.actors.count)
        self._ingestor = ChunkIngestor(
            self._layout, reader, self._buffer, self._limiter, self._timer, asynchronous=asynchronous
        )
        self._notices = [_describe_host_replay(settings, self._layout)] if placement.has_host_replay else []
        self._prefetched_batch: Batch | None = None
        self._run_update = self._choose_update(placement)

        self._sample_count = 0
        if checkpoint:
            counters, priorities = load_checkpoint(self._state, checkpoint)
            self._updater.set_update_count(counters.updates)
            self._ingestor.set_state(counters, priorities)
            self._sample_count = counters.learner_samples
        self._sample_age: float | None = None
        self._gpu_state = NO_GPU
        self._next_slow_metrics_time = 0.0
        self._next_reconstruction_update = self._updater.update_count + _FIRST_RECONSTRUCTION_UPDATE
        if self._updater.update_count or warm_start.weights:
            self._broadcast_weights(wait=True)

    def step(self) -> None:
        """Runs one update if the rate limiter allows it. Otherwise ingests a chunk, or waits briefly for one."""
        if self._demonstrations and self._updater.update_count < self._settings.demos.pretrain_updates:
            self._pretrain(self._demonstrations)
            return
        can_sample = self._limiter.can_sample
        needs_chunks = not (can_sample and self._limiter.is_enabled)
        with suppress(StoreUnavailableError):
            if self._ingestor.is_restoring:
                self._ingestor.restore_replay()
            elif needs_chunks and not self._has_all_steps():
                self._ingestor.ingest(wait=not can_sample)
            if can_sample:
                self._train()
            self._announce_weights()

    def ingest_remaining_chunks(self) -> None:
        """Counts the steps that the actors stored at the end of training. No update follows."""
        if not self._ingestor.is_restoring:
            with suppress(StoreUnavailableError):
                self._ingestor.ingest_remaining_chunks()

    @property
    def finished(self) -> bool:
        has_sample_budget = self._limiter.is_enabled and self._limiter.can_sample
        return self._has_all_steps() and not has_sample_budget

    def rescale(self, actor_count: int) -> None:
        self._limiter.actor_count = actor_count

    def set_budget_fraction(self, fraction: float) -> None:
        self._updater.budget_fraction = fraction

    def get_report(self) -> LearnerReport:
        metric_sums = self._updater.get_metric_sums()
        self._require_finite(metric_sums)
        self._updater.reset_metrics()
        self._refresh_slow_metrics_if_due()
        notices = self._notices + self._ingestor.notices
        self._notices = []
        self._ingestor.notices = []
        return LearnerReport(
            self._get_counters(),
            self._get_replay_state(),
            self.finished,
            metric_sums,
            self._timer.pop_seconds(),
            notices,
            self._render_reconstructions_if_due(),
            self._gpu_state,
        )

    def capture_policy_weights(self) -> Callable[[], bytes]:
        """Copies the weights. Any thread can serialize them with the returned function, while updates continue."""
        self._require_finite(self._updater.get_metric_sums())
        weights = HostCopy(self._state.ema_network.get_inference_state())
        return lambda: serialize_tensors(weights.wait())

    def capture_state(self) -> Callable[[], bytes]:
        """Like `capture_policy_weights`, for a checkpoint."""
        self._require_finite(self._updater.get_metric_sums())
        copies = {name: HostCopy(tensors) for name, tensors in self._state.get_state().items()}
        counters = self._get_counters()
        priorities = self._ingestor.get_priorities()
        return lambda: save_checkpoint({name: copy.wait() for name, copy in copies.items()}, counters, priorities)

    def get_policy_weights(self) -> bytes:
        return self.capture_policy_weights()()

    def get_state(self) -> bytes:
        return self.capture_state()()

    def close(self) -> None:
        self._broadcaster.close()
        self._ingestor.close()
        self._executor.close()

    def _train(self) -> None:
        settings = self._settings.learner
        self._fit_preprocessor_once(self._buffer)
        with self._timer.measure("learner_update"), translate_out_of_memory("the learner", _OUT_OF_MEMORY_HINT):
            self._run_update()
            self._updater.advance_schedules()
        self._sample_count += settings.batch_size
        self._limiter.record_samples()
        if self._updater.update_count % settings.broadcast_every == 0:
            with self._timer.measure("learner_broadcast"):
                self._broadcast_weights(wait=False)

    def _pretrain(self, demonstrations: Demonstrations) -> None:
        """The actors stay paused meanwhile, so that the warm-up uses the pretrained weights."""
        self._fit_preprocessor_once(demonstrations)
        with self._timer.measure("learner_update"), translate_out_of_memory("the learner", _OUT_OF_MEMORY_HINT):
            self._run_sequential_update(demonstrations)
            self._updater.advance_schedules()
        if self._updater.update_count == self._settings.demos.pretrain_updates:
            self._broadcast_weights(wait=True)

    def _choose_update(self, placement: Placement) -> Callable[[], None]:
        if placement.has_host_replay:
            batch_size = self._settings.learner.batch_size
            return HostReplayUpdate(self._source, self._updater, batch_size, use_cuda_graph=placement.use_cuda_graph)
        if placement.use_cuda_graph:  # sampling is part of the graph
            generators = [self._buffer.generator, *self._updater.generators]
            return CudaGraphRunner(partial(self._run_sequential_update, self._source), self._device, generators)
        return self._run_pipelined_update

    def _run_sequential_update(self, source: BatchSource) -> None:
        batch = source.sample(self._settings.learner.batch_size)
        gradients, priorities = self._updater.compute_gradients(self._move_to_device(batch))
        self._updater.apply_gradients(gradients)
        source.update_priorities(batch.ids, priorities.to(self._buffer.device))

    def _run_pipelined_update(self) -> None:
        """Samples the next batch in parallel with the optimizer step."""
        batch = self._prefetched_batch or self._source.sample(self._settings.learner.batch_size)
        gradients, priorities = self._updater.compute_gradients(self._move_to_device(batch))
        self._executor.run(
            [partial(self._updater.apply_gradients, gradients), partial(self._prefetch_batch, batch.ids, priorities)]
        )

    def _prefetch_batch(self, previous_ids: Tensor, priorities: Tensor) -> None:
        with self._timer.measure("learner_sampling"):
            self._source.update_priorities(previous_ids, priorities.to(self._buffer.device))
            self._prefetched_batch = self._source.sample(len(priorities))

    def _broadcast_weights(self, *, wait: bool) -> None:
        networks = [self._state.online_network]
        if self._settings.replay.needs_td_errors:
            networks.append(self._state.target_network)
        copies = [HostCopy(network.get_inference_state()) for network in networks]
        metric_sums = HostCopy(self._updater.metric_sums)

        def serialize_weights() -> Weights:
            self._require_finite(metric_sums.wait())
            return Weights(*(serialize_tensors(copy.wait()) for copy in copies))

        version = self._incarnation * VERSIONS_PER_INCARNATION + self._updater.update_count
        self._broadcaster.start_broadcast(version, serialize_weights)
        if wait:
            self._ingestor.weights_version = self._broadcaster.poll_version(wait=True)

    def _announce_weights(self) -> None:
        """Tells the actors about a broadcast that has finished."""
        version = self._broadcaster.poll_version(wait=False)
        if version != self._ingestor.weights_version:
            self._ingestor.weights_version = version
            with self._timer.measure("learner_broadcast"):
                self._ingestor.publish_flow_control()

    def _move_to_device(self, batch: Batch) -> Batch:
        if self._buffer.device == self._device:
            return batch
        # The network casts float64 to float32 anyway, and MPS does not support float64.
        columns = (column.float() if column.dtype == torch.float64 else column for column in batch)
        return Batch(*(column.to(self._device) for column in columns))

    def _fit_preprocessor_once(self, source: BatchSource) -> None:
        if self._updater.update_count or not self._should_fit_preprocessor:
            return
        spec = self._layout.spec
        sample_count = min(_MAX_FIT_SAMPLES, max(2, _MAX_FIT_BYTES // (spec.stack * spec.frame_bytes)))
        self._state.online_network.fit_preprocessor(self._move_to_device(source.sample(sample_count)).observations)
        self._state.sync_target_network()

    def _require_finite(self, metric_sums: Mapping[str, SupportsFloat]) -> None:
        """Runs before weights leave the learner. In every update, it would stall a GPU."""
        if not all(map(math.isfinite, metric_sums.values())):
            raise RunFailed(
                f"the loss or its gradient became NaN or infinite by update {self._updater.update_count:,}:"
                f" lower learner.lr={self._settings.learner.lr:g}, or scale down the env's rewards and observations"
            )

    def _has_all_steps(self) -> bool:
        return self._settings.budget.is_out_of_steps(self._ingestor.env_steps)

    def _get_counters(self) -> Counters:
        return Counters(
            env_steps=self._ingestor.env_steps,
            warmup_steps=self._ingestor.warmup_steps,
            learner_samples=self._sample_count,
            updates=self._updater.update_count,
            lost_chunks=self._ingestor.lost_chunks,
        )

    def _refresh_slow_metrics_if_due(self) -> None:
        if time.monotonic() > self._next_slow_metrics_time:
            self._sample_age = self._buffer.compute_mean_age()
            self._gpu_state = query_gpu_state(self._device)
            self._next_slow_metrics_time = time.monotonic() + _SLOW_METRICS_INTERVAL_SECONDS

    def _get_replay_state(self) -> ReplayState:
        capacity_bytes = compute_buffer_bytes(self._layout, self._settings.replay.capacity)
        return ReplayState(self._buffer.fill, round(self._buffer.fill * capacity_bytes), self._sample_age)

    def _render_reconstructions_if_due(self) -> bytes | None:
        network = self._state.online_network
        if not network.decoder or self._updater.update_count < self._next_reconstruction_update:
            return None
        self._next_reconstruction_update = round(1.4 * self._updater.update_count)
        batch = self._move_to_device(self._buffer.sample(_RECONSTRUCTION_COUNT))
        return render_reconstructions(network, batch.observations)


def _describe_host_replay(settings: Settings, layout: ChunkLayout) -> str:
    capacity = settings.replay.capacity
    return (
        f"The replay buffer ({compute_buffer_bytes(layout, capacity) / 1e9:.1f} GB) does not fit in the GPU's free"
        f" memory, so it is in host memory, which is slower: lower replay.capacity={capacity} to avoid that"
    )
