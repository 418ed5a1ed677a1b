import torch

from fastgcl import Graph
from fastgcl.backends.schedule import schedule

DEGREES = [0, 3, 8, 9, 64, 1, 900, 0]


def test_tasks_cover_each_entry_once_and_hubs_cover_their_parts():
    rows = torch.repeat_interleave(torch.tensor(DEGREES))
    graph = Graph.from_pairs(rows, torch.cat([torch.arange(degree) for degree in DEGREES]), (len(DEGREES), 900))
    plan = schedule(graph, 8)
    edges, hubs = plan.edges, plan.hubs
    entries = torch.cat(
        [start + torch.arange(length) for start, length in zip(edges.starts, edges.lengths, strict=True)]
    )
    assert entries.sort().values.tolist() == list(range(graph.nnz))
    assert torch.equal(rows[entries], edges.rows.repeat_interleave(edges.lengths).long())
    assert edges.rows[plan.parts :].tolist() == [2, 1, 5, 0, 7]
    assert (hubs.rows.tolist(), hubs.starts.tolist(), hubs.lengths.tolist()) == ([3, 4, 6], [0, 2, 10], [2, 8, 30])
    assert torch.equal(edges.rows[: plan.parts], hubs.rows.repeat_interleave(hubs.lengths))
    assert edges.lengths.max() == 30
