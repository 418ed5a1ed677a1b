"""The models' losses written out from their papers, densely and in float64. Only the random draws are fastgcl's."""

import numpy as np
import torch
import torch.nn.functional as F

from fastgcl import rng
from tests.graphs import dropout_scale, literal_hops


class Literal:
    def __init__(self, model):
        self.model, self.settings = model, model.settings
        self.weights = {name: p.detach().double().requires_grad_() for name, p in model.named_parameters()}
        pairs = model.data.train.to_scipy().toarray().astype(float)
        users, items = pairs.shape
        adjacency = np.block([[np.zeros((users, users)), pairs], [pairs.T, np.zeros((items, items))]])
        degrees = adjacency.sum(1).clip(min=1)
        self.matrix = torch.from_numpy(adjacency / np.sqrt(np.outer(degrees, degrees)))

    def loss(self, batch):
        name = type(self.model).__name__
        return self.contrastive(batch, name) if "SimGCL" in name else self.ranking(batch)

    def candidates(self, batch):
        """``[B, K, M]`` rows of the table."""
        count, each = self.settings["negatives"], self.model.sampler.candidates
        items = self.model.sampler.draw(self.model.data.train, batch.users, count * each, batch.seed)
        return (items + self.model.data.num_users).view(-1, count, each)

    def hops(self, batch, eps=0.0, view=0):
        """``[nodes, hops, d]``."""
        x, layers = self.weights["table"], self.model.layers
        edges, messages = self.model.edge_dropout, self.model.message_dropout
        if "encoder.weight" not in self.weights:
            return literal_hops(self.matrix, x, layers, eps, batch.seed, view, edges, messages).transpose(0, 1)
        hops = [x]
        for hop in range(1, layers + 1):
            (w1, w2), (b1, b2) = self.weights["encoder.weight"][hop - 1], self.weights["encoder.bias"][hop - 1]
            side = self.matrix * dropout_scale(rng.Stream.EDGE_DROPOUT, edges, batch.seed, hop, self.matrix.shape) @ x
            x = F.leaky_relu(side @ w1 + b1 + (x * side) @ w2 + b2, 0.2)
            x = x * dropout_scale(rng.Stream.MESSAGE_DROPOUT, messages, batch.seed, hop, x.shape)
            hops.append(F.normalize(x))
        return torch.stack(hops, 1)

    def pool(self, x):
        """``[..., hops, d]`` to ``[..., D]``."""
        match self.settings.get("pooling", "mean") or ("concat" if "encoder.weight" in self.weights else "mean"):
            case "mean":
                return x.mean(-2)
            case "sum":
                return x.sum(-2)
            case "concat":
                return x.flatten(-2)
            case "final":
                return x[..., -1, :]
        return torch.tensor(self.settings["hop_weights"], dtype=x.dtype) @ x

    def negatives(self, batch, hops):
        """``[B, K, hops, d]``, picked from ``[B, K, M, hops, d]``."""
        mixed, sampler = hops[self.candidates(batch)], self.settings["sampler"]
        if sampler == "mixgcf" and self.settings["positive_mixing"]:
            size, count, _, depth, _ = mixed.shape
            alpha = rng.uniform(rng.grid(rng.stream_key(batch.seed, rng.Stream.MIXING), depth, size * count))
            alpha = alpha.T.reshape(size, count, 1, depth, 1).double()
            mixed = alpha * hops[batch.positives][:, None, None] + (1 - alpha) * mixed
        user = self.pool(hops[batch.users])[:, None, None]
        if sampler == "mixgcf" and self.settings["hop_mixing"]:
            scores = (user.unflatten(-1, (-1, hops.shape[-1])) * mixed).sum(-1)
        else:
            scores = (user * self.pool(mixed)).sum(-1, keepdim=True)
        return mixed.take_along_dim(scores.argmax(2, keepdim=True)[..., None], 2).squeeze(2)

    def ranking(self, batch):
        hops = self.hops(batch)
        triple = hops[batch.users], hops[batch.positives], self.negatives(batch, hops)
        user, positive, negative = map(self.pool, triple)
        margins = (user[:, None] * negative).sum(2) - (user * positive).sum(1, keepdim=True)
        penalty = sum(rows[..., 0, :].square().sum() for rows in triple) / (2 * len(user))
        return (1 + margins.exp().sum(1)).log().mean() + self.settings["reg"] * penalty

    def contrastive(self, batch, name):
        eps = self.settings["eps"]
        if name == "SimGCL":
            output, one, other = (self.hops(batch, e, view)[:, 1:].mean(1) for view, e in enumerate([0, eps, eps]))
        else:
            hops = self.hops(batch, eps)
            output = one = hops[:, 1:].mean(1)
            other = hops[:, self.settings["cl_layer"]]
        user, positive, negative = output[batch.users], output[batch.positives], output[self.candidates(batch)[:, 0, 0]]
        loss = -((user * positive).sum(1) - (user * negative).sum(1)).sigmoid().log().mean()
        loss = loss + self.settings["reg"] * (user.norm() + positive.norm()) / len(user)
        for rows in (batch.users.unique(), batch.positives.unique()):
            similar = (F.normalize(one[rows]) @ F.normalize(other[rows]).T / self.settings["temperature"]).exp()
            loss = loss - self.settings["cl_weight"] * (similar.diag() / similar.sum(1)).log().mean()
        return loss
