"""The models in plain PyTorch, twice: as the papers' code trains them, and tuned.

Both are handed their negatives and the batch's distinct rows, so neither pays for sampling. fastgcl's step does.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastgcl import Graph, rng
from fastgcl.data import Batch
from fastgcl.models import GraphRecommender


@dataclass(frozen=True)
class Draws:
    """A batch with the candidates and mixing shares that fastgcl draws for it. All ids are rows of the table."""

    users: Tensor  # [B]
    positives: Tensor  # [B]
    candidates: Tensor  # [B, M]
    alpha: Tensor  # [hops, B]
    distinct: tuple[Tensor, Tensor]

    @classmethod
    def of(cls, model: GraphRecommender, batch: Batch) -> "Draws":
        items = model.sampler.draw(model.interactions, batch.users, model.sampler.candidates, batch.seed)
        alpha = rng.uniform(rng.grid(rng.stream_key(batch.seed, rng.Stream.MIXING), model.layers + 1, len(items)))
        distinct = batch.users.unique(), batch.positives.unique()
        return cls(batch.users, batch.positives, items + model.data.num_users, alpha, distinct)


def csr(graph: Graph) -> Tensor:
    """With 32-bit indices, which MKL and cuSPARSE take without a conversion."""
    with warnings.catch_warnings(action="ignore"):
        return torch.sparse_csr_tensor(graph.indptr.int(), graph.indices, graph.values, graph.shape)


def coo(graph: Graph) -> Tensor:
    indices = torch.stack(graph.pairs()).long()
    return torch.sparse_coo_tensor(indices, graph.values, graph.shape, is_coalesced=True, check_invariants=False)


def csr_product(matrix: Tensor, x: Tensor, out: Tensor | None = None) -> Tensor:
    """``matrix @ x``, without the zero fill and the copy that the operator adds."""
    out = x.new_empty(matrix.shape[0], x.shape[1]) if out is None else out
    return torch.addmm(out, matrix, x, beta=0, out=out)


def info_nce(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    logits = (F.normalize(a) / temperature) @ F.normalize(b).T
    return F.cross_entropy(logits, torch.arange(len(a), device=a.device))


def hop_mix(query: Tensor, positive: Tensor, table: Tensor, candidates: Tensor, alpha: Tensor) -> Tensor:
    """``ops.hop_mix`` as the paper has it: mix every candidate, ``[H, B, M, d]``, then pick."""
    rows = table.index_select(1, candidates.flatten()).unflatten(1, candidates.shape)
    mixed = torch.lerp(rows, positive[:, :, None], alpha[:, :, None, None])
    best = (mixed.detach() @ query.detach()[..., None]).argmax(2, keepdim=True)
    return mixed.take_along_dim(best, 2).squeeze(2)


class Papers(nn.Module):
    """COO ``torch.sparse.mm`` under autograd, a full propagation per view, eager noise, dense logits and Adam.

    It copies the weights, the settings and the device of ``model``: a LightGCN, SimGCL, XSimGCL or MixGCF.
    """

    def __init__(self, model: GraphRecommender, **adam: Any) -> None:
        super().__init__()
        self.settings, self.loss = model.settings, getattr(self, type(model).__name__.lower())
        self.table = nn.Parameter(model.table.detach().clone())
        self.matrix = self.sparse(model.graph)
        self.optimizer = torch.optim.Adam([self.table], 1e-3, **adam)

    def step(self, draws: Draws) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(draws)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def sparse(self, graph: Graph) -> Tensor:
        return coo(graph)

    def layer(self, x: Tensor, eps: float) -> Tensor:
        x = torch.sparse.mm(self.matrix, x)
        return x + x.sign() * F.normalize(torch.rand_like(x)) * eps if eps else x

    def mean_at(self, hops: list[Tensor], *rows: Tensor) -> list[Tensor]:
        mean = torch.stack(hops, 1).mean(1) if len(hops) > 1 else hops[0]
        return [mean[some] for some in rows]

    def hops(self, eps: float = 0.0) -> list[Tensor]:
        hops: list[Tensor] = [self.table]
        for _ in range(self.settings["layers"]):
            hops.append(self.layer(hops[-1], eps))
        return hops

    def lightgcn(self, draws: Draws) -> Tensor:
        hops, rows = self.hops(), (draws.users, draws.positives, draws.candidates[:, 0])
        return _bpr(*self.mean_at(hops, *rows)) + self._squared_penalty(*self.mean_at(hops[:1], *rows))

    def simgcl(self, draws: Draws) -> Tensor:
        triples = self.mean_at(self.hops()[1:], draws.users, draws.positives, draws.candidates[:, 0])
        one, other = (self.mean_at(self.hops(self.settings["eps"])[1:], *draws.distinct) for _ in range(2))
        return self._contrastive(triples, one, other)

    def xsimgcl(self, draws: Draws) -> Tensor:
        hops = self.hops(self.settings["eps"])
        rows = self.mean_at(hops[1:], draws.users, draws.positives, draws.candidates[:, 0], *draws.distinct)
        return self._contrastive(rows[:3], rows[3:], self.mean_at([hops[self.settings["cl_layer"]]], *draws.distinct))

    def mixgcf(self, draws: Draws) -> Tensor:
        triples = self.mixed_triples(self.hops(), draws)
        return _bpr(*(x.mean(0) for x in triples)) + self._squared_penalty(*(x[0] for x in triples))

    def mixed_triples(self, hops: list[Tensor], draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        """The users, positives and synthetic negatives, each ``[hops, B, d]``."""
        table = torch.stack(hops, 1)
        user, positive, alpha = table[draws.users], table[draws.positives], draws.alpha.T[:, None, :, None]
        mixed = alpha * positive[:, None] + (1 - alpha) * table[draws.candidates]
        best = (user.mean(1)[:, None, None] * mixed).sum(3).argmax(1)
        negative = mixed.take_along_dim(best[:, None, :, None], 1).squeeze(1)
        return user.transpose(0, 1), positive.transpose(0, 1), negative.transpose(0, 1)

    def _contrastive(self, triples: list[Tensor], one: list[Tensor], other: list[Tensor]) -> Tensor:
        user, positive, _ = triples
        loss = _bpr(*triples) + self.settings["reg"] * (user.norm() + positive.norm()) / len(user)
        for a, b in zip(one, other, strict=True):
            loss = loss + self.settings["cl_weight"] * info_nce(a, b, self.settings["temperature"])
        return loss

    def _squared_penalty(self, *rows: Tensor) -> Tensor:
        return self.settings["reg"] * torch.cat(rows).square().sum() / (2 * len(rows[0]))


class Tuned(Papers):
    """CSR products, a backward pass that reuses the matrix, noise in place, one gather per table and fused Adam."""

    def __init__(self, model: GraphRecommender, **adam: Any) -> None:
        super().__init__(model, fused=True, **adam)

    def sparse(self, graph: Graph) -> Tensor:
        return csr(graph)

    def layer(self, x: Tensor, eps: float) -> Tensor:
        return _SymmetricLayer.apply(self.matrix, x, eps)

    def mean_at(self, hops: list[Tensor], *rows: Tensor) -> list[Tensor]:
        total = hops[0] if len(hops) == 1 else hops[0] + hops[1]
        for hop in hops[2:]:
            total += hop
        return list((total.index_select(0, torch.cat(rows)) / len(hops)).split([len(some) for some in rows]))

    def mixed_triples(self, hops: list[Tensor], draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        table = torch.stack(hops)
        user, positive = table.index_select(1, torch.cat([draws.users, draws.positives])).chunk(2, 1)
        return user, positive, hop_mix(user.mean(0), positive, table, draws.candidates, draws.alpha)


class TunedWinnerOnly(Tuned):
    """``Tuned`` with fastgcl's algebra for MixGCF: score the raw candidates, and mix only the winner."""

    def mixed_triples(self, hops: list[Tensor], draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        rows = []
        with torch.no_grad():
            query = torch.stack([hop[draws.users] for hop in hops]).sum(0)[:, :, None]
            for hop in hops:
                best = (F.embedding(draws.candidates, hop) @ query).argmax(1)
                rows.append(torch.cat([draws.users, draws.positives, draws.candidates.gather(1, best)[:, 0]]))
        gathered = [hop.index_select(0, some) for hop, some in zip(hops, rows, strict=True)]
        user, positive, winner = torch.stack(gathered).chunk(3, 1)
        return user, positive, winner.lerp(positive, draws.alpha[:, :, None])


class _SymmetricLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, x: Tensor, eps: float) -> Tensor:
        ctx.matrix, x = matrix, csr_product(matrix, x)
        if eps:
            noise = torch.rand_like(x)
            x.addcmul_(noise.mul_(eps / noise.norm(dim=1, keepdim=True)), x.sign())
        return x

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor, None]:
        return None, csr_product(ctx.matrix, gradients[0].contiguous()), None


def _bpr(user: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    return F.softplus((user * (negative - positive)).sum(1)).mean()
