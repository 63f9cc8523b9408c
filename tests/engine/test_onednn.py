"""oneDNN's linear layer computes what PyTorch's own does."""

import copy

import pytest
import torch
from torch import nn

from fu_flower.engine.onednn import OneDnnLinear, use_onednn

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


def pair(bias=True):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(512, 300, bias), nn.ReLU(inplace=True), nn.Linear(300, 4))
    use_onednn(fast := copy.deepcopy(plain))
    assert [type(layer) for layer in fast[::2]] == [OneDnnLinear, nn.Linear]
    return plain, fast


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(), (1,), (7,), (3, 5), (0,)])
def test_it_has_the_same_values_and_derivatives(shape, bias):
    def results(network):
        outputs, wanted = network(strided[..., ::2]), [strided, *network[0].parameters()]
        first = torch.autograd.grad(outputs.square().sum(), wanted, create_graph=True)
        return outputs, first, torch.autograd.grad(sum(g.square().sum() for g in first), wanted)

    networks, strided = pair(bias), torch.randn(*shape, 1024, requires_grad=True)
    torch.testing.assert_close(*map(results, networks), atol=1e-4, rtol=1e-4)


def test_it_works_without_gradients_and_under_transforms():
    rows = torch.randn(6, 512)
    ways = (
        lambda network: torch.no_grad()(network)(rows),
        lambda network: torch.func.vmap(torch.func.grad(lambda row: network(row).sum()))(rows),
        lambda network: torch.export.export(network, (rows,)).module()(rows),
        lambda network: torch.autocast("cpu")(network)(rows),
    )
    for way in ways:
        torch.testing.assert_close(*map(way, pair()))
