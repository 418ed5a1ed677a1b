"""Dense Adam in one pass over each parameter."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fastgcl import checks
from fastgcl.backends import kernels, memory
from fastgcl.backends.contract import AdamState
from fastgcl.ops import arguments


class Adam:
    """The update of ``torch.optim.Adam``. The step counts and ``lr`` are tensors, so a captured step reads them."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        if not self.parameters:
            raise ValueError("there is nothing to train: no parameter requires a gradient")
        device = self.parameters[0].device
        for parameter in self.parameters:
            arguments.tensor("a parameter", parameter, tuple(parameter.shape), device=device)
        self.lr = torch.tensor(checks.positive("lr", lr), dtype=torch.float32, device=device)
        betas = checks.share("beta1", betas[0]), checks.share("beta2", betas[1])
        self.states = [
            AdamState(
                memory.empty_like(parameter).zero_(),
                memory.empty_like(parameter).zero_(),
                torch.zeros((), dtype=torch.int64, device=device),
                self.lr,
                betas,
                checks.positive("eps", eps),
            )
            for parameter in self.parameters
        ]

    def tensors(self) -> dict[str, Tensor]:
        """The live state, by name."""
        return {
            f"{index}.{name}": getattr(state, name)
            for index, state in enumerate(self.states)
            for name in ("mean", "square", "step")
        }

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        for parameter, state in zip(self.parameters, self.states, strict=True):
            if parameter.grad is not None:
                _update(parameter, parameter.grad, state)

    def minimize(self, loss: Tensor) -> None:
        """The backward pass and the update. The gradients are freed afterwards, for the next step to reuse."""
        self.zero_grad()
        loss.backward()
        self.step()
        self.zero_grad()


@torch.no_grad()
def _update(parameter: Tensor, gradient: Tensor, state: AdamState) -> None:
    if (parameter.shape, parameter.dtype, parameter.device) != (state.mean.shape, state.mean.dtype, state.mean.device):
        raise ValueError("a parameter changed its shape, dtype or device after the optimiser was made; make a new one")
    state.step.add_(1)
    target = parameter.contiguous()
    kernels("adam", parameter).adam(target, gradient.to_dense().contiguous(), state)
    if target is not parameter:
        parameter.copy_(target)
    torch.autograd.graph.increment_version(parameter)
