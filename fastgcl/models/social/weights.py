"""Seeded initial weights for torch's own layers, which take no generator."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def drawn_from(generator: torch.Generator) -> Iterator[None]:
    """Layers built inside the block continue ``generator``'s sequence. Torch's own generator is left as it was."""
    with torch.random.fork_rng([]):
        torch.set_rng_state(generator.get_state())
        yield
        generator.set_state(torch.get_rng_state())
