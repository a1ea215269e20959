"""Sizes the actor count, the learner threads and the replay capacity for the hardware, and rejects what cannot fit."""

import math

from msgspec.structs import replace

from dinoherd.configs.settings import ActorSettings, Settings
from dinoherd.envs.vector_env import get_env_spec
from dinoherd.errors import BadInput
from dinoherd.learner.validation import validate_loss
from dinoherd.models.gpu import compute_replay_memory, get_total_memory
from dinoherd.models.hardware import CPU, choose_device
from dinoherd.models.network import QNetwork
from dinoherd.replay.buffer import compute_bytes_per_chunk
from dinoherd.replay.chunk import ChunkLayout
from dinoherd.specs import EnvSpec
from dinoherd.system import resources
from dinoherd.system.resources import Hardware, count_gpu_actors
from dinoherd.training.request import RunRequest

MAX_CHUNK_BYTES = 256 << 20  # half of Redis's default limit for a string
PROCESS_BYTES = 400 << 20  # a Python process with torch loaded
_USABLE_MEMORY_FRACTION = 0.85
_BATCH_BYTES_PER_VALUE = 12  # an observation value as stored, as a float, and in the encoder's activations
_IMAGE_COMPRESSION_RATIO = 0.05  # game frames compress well; feature vectors hardly compress at all
_MAX_LEARNER_THREADS = 16  # a batch of a few hundred samples cannot use more
_MAX_AUTOMATIC_ACTORS = 16
_MIN_GPU_CAPACITY_FRACTION = 0.25  # of a preset's capacity; a smaller replay costs more than host memory does


def resolve_request(
    request: RunRequest, cluster_hardware: Hardware | None, *, inline: bool
) -> tuple[Settings, EnvSpec]:
    """Returns the final settings and the env spec.

    Creates the env and the network once, so that bad input is rejected before any worker starts.
    """
    hardware = cluster_hardware or get_local_hardware(request.settings)
    settings = request.gpu_settings if hardware.gpu else request.settings
    spec = get_env_spec(settings.env)
    QNetwork(spec, settings.model)
    validate_loss(settings, spec)
    allow_shrink = "replay.capacity" not in request.overrides
    return resolve_resources(settings, spec, hardware, inline=inline, allow_shrink=allow_shrink), spec


def get_local_hardware(settings: Settings) -> Hardware:
    device = choose_device(settings.learner.device)
    gpu_memory = get_total_memory(device) if device.type == "cuda" else 0
    return Hardware(resources.get_cpu_count(), resources.get_memory_bytes(), device != CPU, gpu_memory=gpu_memory)


def require_actor_memory(settings: Settings, spec: EnvSpec) -> None:
    """Rejects a live run's new `actors.count` if it does not fit in this machine's memory."""
    try:
        _resolve_capacity(settings, spec, get_local_hardware(settings), inline=False, allow_shrink=False)
    except BadInput:
        raise BadInput(
            f"actors.count={settings.actors.count} does not fit in memory with the replay buffer: use fewer actors"
        ) from None


def resolve_resources(
    settings: Settings, spec: EnvSpec, hardware: Hardware, *, inline: bool, allow_shrink: bool
) -> Settings:
    """Fills in the automatic settings. `allow_shrink` permits a lower `replay.capacity`, if the user did not set it."""
    actor_count = settings.actors.count or _choose_actor_count(settings.actors, hardware, inline=inline)
    thread_count = settings.learner.threads or _choose_learner_threads(hardware, actor_count, inline=inline)
    threads_per_actor = min(settings.actors.threads, max(1, hardware.cores))
    settings = replace(
        settings,
        actors=replace(settings.actors, count=actor_count, threads=threads_per_actor),
        learner=replace(settings.learner, threads=thread_count),
    )
    capacity = _resolve_capacity(settings, spec, hardware, inline=inline, allow_shrink=allow_shrink)
    if capacity < settings.replay.warmup:
        raise BadInput(
            f"replay.capacity={capacity} is less than replay.warmup={settings.replay.warmup}:"
            " raise replay.capacity, or lower replay.warmup"
        )
    return replace(settings, replay=replace(settings.replay, capacity=capacity))


def _choose_actor_count(settings: ActorSettings, hardware: Hardware, *, inline: bool) -> int:
    if inline:
        return 1
    total_cores = hardware.cluster_cores or hardware.cores
    if not hardware.gpu:
        return max(1, min(total_cores // 4, 4))  # a CPU learner needs about three cores to keep up with one actor
    # A GPU learner needs one core, and leaves the others to the actors.
    gpu_actor_count = 0 if settings.device == "cpu" else count_gpu_actors(hardware.cores, settings.threads)
    remaining_cores = total_cores - max(1, min(hardware.cores, 1 + gpu_actor_count * settings.threads))
    cores_per_cpu_actor = settings.threads if hardware.cluster_cores is None else 1
    return max(1, min(gpu_actor_count + math.ceil(remaining_cores / cores_per_cpu_actor), _MAX_AUTOMATIC_ACTORS))


def _choose_learner_threads(hardware: Hardware, actor_count: int, *, inline: bool) -> int:
    if hardware.gpu:
        return 1
    available_cores = hardware.cores
    if not inline and hardware.cores > 4:
        # The actors for which no other node has a core run on the learner's node.
        remote_cores = (hardware.cluster_cores or hardware.cores) - hardware.cores
        available_cores -= max(0, actor_count - remote_cores)
    return max(1, min(available_cores, _MAX_LEARNER_THREADS))


def _resolve_capacity(
    settings: Settings, spec: EnvSpec, hardware: Hardware, *, inline: bool, allow_shrink: bool
) -> int:
    layout = ChunkLayout.from_settings(spec, settings)
    if layout.unpacked_bytes > MAX_CHUNK_BYTES:
        raise BadInput(
            f"actors.games={settings.actors.games} and replay.chunk_steps={settings.replay.chunk_steps} make a chunk of"
            f" {layout.unpacked_bytes >> 20} MiB, and the limit is {MAX_CHUNK_BYTES >> 20} MiB: lower either"
        )
    requested_capacity = settings.replay.capacity
    host_bytes = _compute_free_host_bytes(settings, layout, hardware, inline=inline)
    redis_fraction = _estimate_redis_fraction(settings, spec, inline=inline)
    gpu_bytes = compute_replay_memory(hardware.gpu_memory, settings) if host_bytes > 0 else 0
    if redis_fraction:
        gpu_bytes = min(gpu_bytes, int(host_bytes / redis_fraction))
    gpu_capacity = _count_steps(layout, gpu_bytes)
    min_gpu_capacity = max(settings.replay.warmup, _MIN_GPU_CAPACITY_FRACTION * requested_capacity)
    if allow_shrink and gpu_capacity >= min_gpu_capacity:
        return min(requested_capacity, gpu_capacity)

    max_capacity = max(gpu_capacity, _count_steps(layout, host_bytes / (1 + redis_fraction)))
    memory = f"{hardware.memory / 1e9:.1f} GB of memory"
    if max_capacity < min(settings.replay.warmup, requested_capacity):
        raise BadInput(
            f"actors.count={settings.actors.count} and learner.batch_size={settings.learner.batch_size} leave no room"
            f" for the replay buffer in {memory}: lower actors.count or learner.batch_size, or use --inline"
        )
    if requested_capacity > max_capacity and not allow_shrink:
        raise BadInput(
            f"replay.capacity={requested_capacity} does not fit in {memory}: set it to at most {max_capacity}"
        )
    return min(requested_capacity, max_capacity)


def _compute_free_host_bytes(settings: Settings, layout: ChunkLayout, hardware: Hardware, *, inline: bool) -> float:
    """Returns the memory that the processes on the learner's node leave for the replay."""
    local_actor_count = settings.actors.count
    if hardware.cluster_cores is not None:
        # A node runs at most one actor per core, and its memory already excludes Ray's own reservation.
        local_actor_count = min(local_actor_count, hardware.cores)
        process_count = local_actor_count + 2  # the learner and the evaluator
    elif inline:
        process_count = 1
    else:
        process_count = local_actor_count + 4  # the learner, the evaluator, the driver and Ray's daemons
    process_bytes = process_count * PROCESS_BYTES
    actor_chunk_bytes = local_actor_count * 3 * layout.unpacked_bytes
    batch_values = settings.learner.batch_size * 2 * math.prod(layout.spec.observation_shape)  # with next observations
    batch_bytes = batch_values * _BATCH_BYTES_PER_VALUE
    return _USABLE_MEMORY_FRACTION * hardware.memory - process_bytes - actor_chunk_bytes - batch_bytes


def _estimate_redis_fraction(settings: Settings, spec: EnvSpec, *, inline: bool) -> float:
    """A local Redis server holds a second, compressed copy of each chunk. Returns its size relative to the first."""
    if inline or settings.replay.url:
        return 0.0
    return _IMAGE_COMPRESSION_RATIO if spec.is_image else 1.0


def _count_steps(layout: ChunkLayout, available_bytes: float) -> int:
    """Returns the largest replay capacity that fits in `available_bytes`."""
    return int(available_bytes / compute_bytes_per_chunk(layout)) * layout.env_count * layout.steps
