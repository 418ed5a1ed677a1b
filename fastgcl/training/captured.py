"""The training step as one CUDA graph.

A replay runs no Python, so whatever a step takes from the host is frozen at capture. The first steps therefore run
uncaptured and are watched, and a step that depends on the host is never replayed.
"""

import gc
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastgcl.backends import SlowPathWarning
from fastgcl.data import Batches
from fastgcl.graph import Graph
from fastgcl.models import Recommender
from fastgcl.training.optimizer import Adam
from fastgcl.training.static import StaticStepper
from fastgcl.training.stepper import Stepper

Note = Callable[[str], None]

# The first step compiles kernels and fills caches. The second shows what every later step does.
WARM_UP_STEPS = 2


class Recorder:
    """Captures on one side stream. Autograd and cuBLAS need the warm-up to have run on it too."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)

    @contextmanager
    def aside(self) -> Iterator[None]:
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
                yield
        finally:
            main.wait_stream(self.stream)

    def record(self, step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Capture ``step`` without running it. Returns its replay, and the tensor that each replay overwrites."""
        gc.collect()  # an earlier run's graph must not be destroyed in the middle of this capture
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as a user's logger, stay free to use the GPU.
        with self.aside(), torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"), no_sync():
            result = step()
        return graph.replay, result


@contextmanager
def no_sync() -> Iterator[None]:
    """Make torch refuse a wait for the GPU. One that reached CUDA in a capture would break torch's own generator."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class CapturedStepper(StaticStepper):
    """Replays one graph per step, and captures anew when the model has changed between epochs."""

    def __init__(self, model: Recommender, optimizer: Adam, batches: Batches, recorder: Recorder, note: Note) -> None:
        super().__init__(model, optimizer, batches)
        self.recorder, self.note = recorder, note
        self.obstacle = ""
        self.captures = 0
        self._recording: tuple[Callable[[], None], Tensor] | None = None
        self._frozen: dict[str, Any] = {}
        self._warm_steps = 0

    def epoch(self, number: int) -> Iterator[Tensor]:
        done = 0
        if not self.obstacle:
            self.start(number)
            if _attributes(self.model) != self._frozen:
                self._recording, self._warm_steps = None, 0
            while done < len(self.batches) and (loss := self._next_loss()) is not None:
                done += 1
                yield loss
        if self.obstacle:
            yield from map(self.step, islice(self.batches.epoch(number), done, None))

    def _next_loss(self) -> Tensor | None:
        """Take a step, unless it turns out that the model cannot be captured."""
        if self.obstacle:
            return None
        if self._warm_steps < WARM_UP_STEPS:
            return self._warm_up()
        if self._recording is None:
            try:
                self._recording = self.recorder.record(self.advance)
            except RuntimeError as error:
                self._give_up(str(error).strip().partition("\n")[0])
                return None
            self.captures += 1
        replay, loss = self._recording
        replay()
        return loss.clone()

    def _warm_up(self) -> Tensor:
        before = _attributes(self.model) | _generators()
        with self.recorder.aside():
            loss = self.advance()
        self._warm_steps += 1
        self._frozen = _attributes(self.model)
        changed = [name for name, value in (self._frozen | _generators()).items() if before.get(name) != value]
        if changed and self._warm_steps == WARM_UP_STEPS:
            self._give_up(f"each step changes {changed[0]} on the host")
        return loss

    def _give_up(self, obstacle: str) -> None:
        self.obstacle = obstacle
        self.note(_uncaptured(self.model, obstacle))


def _attributes(model: Recommender) -> dict[str, Any]:
    """What a capture freezes: the modules' plain values, ``revision`` among them, and where their tensors lie."""
    return {
        f"{path}.{name}".lstrip("."): _frozen_value(value)
        for path, module in model.named_modules()
        for name, value in (vars(module) | module._parameters | module._buffers).items()
        if not isinstance(value, dict)
    }


def _frozen_value(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_frozen_value(part) for part in value]
    if isinstance(value, Tensor | Graph):
        return _Same(value)
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    return repr(value) if isinstance(value, int | float | str | np.generic) else None


class _Same:
    """Equal for one object on the same memory. It keeps that memory, which a captured graph goes on reading."""

    def __init__(self, value: Tensor | Graph) -> None:
        self.value = value
        self.address = value.data_ptr() if isinstance(value, Tensor) and value.layout == torch.strided else 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value and self.address == other.address


def _generators() -> dict[str, Any]:
    return {
        "Python's random generator": random.getstate(),
        "NumPy's random generator": [np.asarray(part).tobytes() for part in np.random.get_state()],
        "torch's CPU generator": torch.get_rng_state().numpy().tobytes(),
    }


def _uncaptured(model: Recommender, obstacle: str) -> str:
    return f"{type(model).__name__} trains without a CUDA graph, which is slower: {obstacle}"


def _warn(text: str) -> None:
    warnings.warn(text, SlowPathWarning, stacklevel=1)


def make_stepper(model: Recommender, optimizer: Adam, batches: Batches, note: Note = _warn) -> Stepper:
    """The stepper for a model on a GPU. ``note`` is told if the steps cannot be captured, and why."""
    if model.shard is not None:
        note(_uncaptured(model, "its columns are sharded"))
    elif not model.capturable:
        note(_uncaptured(model, "it sets capturable to False"))
    else:
        return CapturedStepper(model, optimizer, batches, Recorder(model.device), note)
    return Stepper(model, optimizer, batches)
