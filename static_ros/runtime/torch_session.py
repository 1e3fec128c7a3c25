"""Runs a torch module as a session. On a GPU, a run is one CUDA graph launch on the session's own stream."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from threading import RLock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

WARM_UP_RUN_COUNT = 3

log = logging.getLogger(__name__)
# The TF32 flags and graph capture are process-wide.
_cuda_lock = RLock()


@contextmanager
def disable_tf32() -> Iterator[None]:
    """TF32 convolutions keep ten mantissa bits, which quantizes depth. The caller's flags are restored on exit."""
    libraries: list[Any] = [torch.backends.cudnn, torch.backends.cuda.matmul]
    with _cuda_lock, ExitStack() as restore:
        for library in libraries:
            with suppress(RuntimeError):  # The caller set `fp32_precision`, which locks `allow_tf32`.
                restore.callback(setattr, library, "allow_tf32", library.allow_tf32)
                library.allow_tf32 = False
        yield


class TorchSession:
    """`module` takes `example_inputs` in order, and returns a tuple in the order of `output_names`."""

    def __init__(
        self, module: nn.Module, example_inputs: Mapping[str, Tensor], output_names: Sequence[str], device: str
    ) -> None:
        self._module, self._example_inputs, self._output_names = module, example_inputs, output_names
        self._device = device
        self._inputs = {name: tensor.to(device, copy=True) for name, tensor in example_inputs.items()}
        self._outputs: dict[str, Tensor] = {}
        self._stream = torch.cuda.Stream() if device == "cuda" else None
        self._replay_graph: Callable[[], None] | None = None
        self._host = {name: tensor for name, tensor in self._inputs.items() if name != "state"}
        if self._stream is not None:
            self._capture_graph(self._stream)
            self._host = {name: tensor.cpu().pin_memory() for name, tensor in (self._host | self._outputs).items()}
        self.arrays: dict[str, np.ndarray] = {name: tensor.numpy() for name, tensor in self._host.items()}
        self.reset_state()

    def start_run(self) -> None:
        if self._stream is None:
            return
        with torch.cuda.stream(self._stream):
            for name in self._inputs.keys() & self._host.keys():
                self._inputs[name].copy_(self._host[name], non_blocking=True)
            if self._replay_graph:
                self._replay_graph()
            else:
                with disable_tf32():
                    self._run_module()
            for name, tensor in self._outputs.items():
                self._host[name].copy_(tensor, non_blocking=True)

    def finish_run(self) -> None:
        if self._stream is not None:
            self._stream.synchronize()
            return
        self._run_module()
        self.arrays.update({name: tensor.numpy() for name, tensor in self._outputs.items()})

    def reset_state(self) -> None:
        if "state" in self._inputs:
            with ExitStack() as stack:
                if self._stream is not None:
                    stack.enter_context(torch.cuda.stream(self._stream))
                self._inputs["state"].zero_()

    def clone(self) -> "TorchSession":
        return TorchSession(self._module, self._example_inputs, self._output_names, self._device)

    @torch.no_grad()
    def _run_module(self) -> None:
        self._outputs = dict(zip(self._output_names, self._module(*self._inputs.values()), strict=True))
        if "state" in self._inputs:
            self._inputs["state"].copy_(self._outputs.pop("next_state"))

    def _capture_graph(self, stream: torch.cuda.Stream) -> None:
        """cuBLAS has one workspace per stream, so graphs that run concurrently are captured on different streams."""
        stream.wait_stream(torch.cuda.current_stream())
        with disable_tf32(), torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUN_COUNT):
                self._run_module()
            graph = torch.cuda.CUDAGraph()
            try:
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    self._run_module()
                self._replay_graph = graph.replay
            except RuntimeError as error:  # SwinV2, for example, builds its window masks on the host.
                log.warning("torch runs without a CUDA graph, which is slower: %s", error)
        stream.synchronize()
