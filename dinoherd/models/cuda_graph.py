"""Replays a fixed function as one CUDA graph. A network's small kernels take longer to launch than to run."""

from collections import deque
from collections.abc import Callable, Iterable

import torch

from dinoherd.models.host_copy import record_event

_WARMUP_CALLS = 3  # cuDNN must choose its kernels before the capture
_MAX_QUEUED_CALLS = 8  # enough to keep the GPU busy while the host does other work


class CudaGraphRunner:
    """Each call runs `function` once. It must not synchronize with the GPU, nor read Python values that change."""

    def __init__(
        self, function: Callable[[], None], device: torch.device, generators: Iterable[torch.Generator]
    ) -> None:
        self._function = function
        self._device = device
        self._call_count = 0
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()
        self._queued_calls: deque[torch.cuda.Event] = deque()
        for generator in generators:
            self._graph.register_generator_state(generator)

    def __call__(self) -> None:
        self._call_count += 1
        with torch.cuda.device(self._device):
            if self._call_count <= _WARMUP_CALLS:
                self._run_warmup()
                return
            if self._call_count == _WARMUP_CALLS + 1:
                self._capture_graph()
            self._graph.replay()
        self._queued_calls.append(record_event(self._device))
        if len(self._queued_calls) > _MAX_QUEUED_CALLS:
            self._queued_calls.popleft().synchronize()

    def _run_warmup(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), torch.backends.cudnn.flags(enabled=True, benchmark=True):
            self._function()
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture_graph(self) -> None:
        with (
            torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"),
            torch.backends.cudnn.flags(enabled=True, benchmark=True),
        ):
            self._function()
