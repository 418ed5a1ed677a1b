"""MHCN's three hypergraphs, each as the number of motifs that two users share."""

import scipy.sparse as sp

from fastgcl.graph import Graph

# A product of users × users is cut down one block of rows at a time, since whole it can be nearly dense.
_CELLS_AT_ONCE = 1 << 24


def channels(social: Graph, train: Graph, min_shared: int) -> list[sp.csr_array]:
    """The social, joint and purchase channels, each ``[users, users]``.

    The paper's seven social motifs are all the ways to direct a triangle, so together they count the triangles of the
    undirected graph. Likewise its two joint motifs count the items shared by people with a relation either way.
    The purchase channel counts the items shared by any other two, where there are at least ``min_shared``.
    """
    directed, items = social.to_scipy(), train.to_scipy()
    linked, buyers = directed.maximum(directed.T).tocsr(), items.T.tocsr()
    step, blocks = max(1, _CELLS_AT_ONCE // social.shape[0]), []
    for start in range(0, social.shape[0], step):
        friends, shared = linked[start : start + step], items[start : start + step] @ buyers
        joint = shared * friends
        purchase = shared - joint
        blocks.append([(friends @ linked) * friends, joint, purchase * (purchase >= min_shared)])
    return [sp.vstack(channel, format="csr") for channel in zip(*blocks, strict=True)]
