"""Dense Adam in one pass over each parameter."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fastgcl import checks
from fastgcl.backends import choose, kernels, memory
from fastgcl.backends.contract import AdamState
from fastgcl.ops import arguments
from fastgcl.ops.chain import LastProduct, sparse_sum
from fastgcl.ops.hops import deferring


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
            _update(parameter, state, [])

    def minimize(self, loss: Tensor) -> None:
        """The backward pass and the update. On the CPU, a propagated table's gradient is never stored."""
        self.zero_grad()
        fusible = [parameter for parameter in self.parameters if _fusible(parameter)]
        with deferring(fusible) as lists:
            loss.backward()
        pending = dict(zip(map(id, fusible), lists, strict=True))
        for parameter, state in zip(self.parameters, self.states, strict=True):
            _update(parameter, state, pending.get(id(parameter), []))
        self.zero_grad()


def _fusible(parameter: Tensor) -> bool:
    hooked = parameter._backward_hooks or parameter._post_accumulate_grad_hooks
    native = choose("adam", parameter.device, parameter.dtype).backend == "cpu"
    return native and parameter.is_contiguous() and not hooked


@torch.no_grad()
def _update(parameter: Tensor, state: AdamState, pending: list[LastProduct]) -> None:
    gradient = parameter.grad
    if gradient is None and not pending:
        return
    if (parameter.shape, parameter.dtype, parameter.device) != (state.mean.shape, state.mean.dtype, state.mean.device):
        raise ValueError("a parameter changed its shape, dtype or device after the optimiser was made; make a new one")
    state.step.add_(1)
    if gradient is None and len(pending) == 1:
        from fastgcl.backends import cpu

        (last,) = pending
        extra = sparse_sum(last.terms, parameter.shape, parameter.dtype) if last.terms else (None, None)
        cpu.product_adam(last.graph, last.operand, last.live, last.dropout, *extra, parameter, state)
    else:
        for last in pending:
            part = last.finish(parameter.dtype)
            gradient = part if gradient is None else part.add_(gradient)
        assert gradient is not None
        target = parameter.contiguous()
        kernels("adam", parameter).adam(target, gradient.to_dense().contiguous(), state)
        if target is not parameter:
            parameter.copy_(target)
    torch.autograd.graph.increment_version(parameter)
