import itertools
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from spirit.models.heads.spirit.gatv2 import GATv2

with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
    from torch_geometric.nn import GATv2Conv

NODES = 6
GRAPHS = st.sets(st.sampled_from(list(itertools.permutations(range(NODES), 2))), min_size=1)


@pytest.mark.parametrize("edge_width", [None, 3])
@pytest.mark.parametrize("self_loops", [True, False])
@given(graph=GRAPHS)
def test_outputs_and_gradients_equal_pygs(edge_width, self_loops, graph):
    torch.manual_seed(0)
    links = [(source, target, k) for k, (source, target) in enumerate(sorted(graph))]
    ours = GATv2(NODES, links, 5, 8, 2, edge_width, self_loops).double()
    theirs = GATv2Conv(5, 4, 2, edge_dim=edge_width, add_self_loops=self_loops).double()
    names = {
        "source": "lin_l",
        "target": "lin_r",
        "edge": "lin_edge",
        "score": "att",
        "bias": "bias",
    }
    twins = []
    for name, own in ours.named_parameters():
        first, *rest = name.split(".")
        twin = theirs.get_parameter(".".join([names[first], *rest]))
        twin.data.copy_(own.data.normal_().view_as(twin))
        twins.append((own, twin))
    assert len(twins) == len(list(theirs.parameters()))
    nodes = torch.randn(2, NODES, 5, dtype=torch.double, requires_grad=True)
    edges = torch.randn(2, len(links), 3, dtype=torch.double, requires_grad=True)
    index = torch.tensor(links).T[:2]

    got = ours(nodes, edges if edge_width else None)
    expected = torch.stack(
        [theirs(nodes[b], index, edges[b] if edge_width else None) for b in (0, 1)]
    )
    torch.testing.assert_close(got, expected)
    inputs, upstream = [nodes, edges][: 2 if edge_width else 1], torch.randn_like(got)
    mine = torch.autograd.grad(got, inputs + [own for own, _ in twins], upstream)
    pygs = torch.autograd.grad(expected, inputs + [twin for _, twin in twins], upstream)
    for one, other in zip(mine, pygs, strict=True):
        torch.testing.assert_close(one.flatten(), other.flatten())
