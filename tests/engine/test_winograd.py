import pytest
import torch
from torch import nn

from fu_flower.engine import Hardware, seeded, winograd


@pytest.mark.parametrize(("side", "is_fast"), [(6, False), (12, True), (14, True), (29, True)])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("form", ["convolve", "convolve_rows"])
def test_it_equals_the_direct_convolution(side, is_fast, bias, form, monkeypatch):
    monkeypatch.setattr(winograd, "outruns_mkl", lambda: form == "convolve_rows")
    with seeded(0):
        layer, images = nn.Conv2d(16, 7, 5, bias=bias), torch.randn(3, 16, side, side)

    def values_and_gradients():
        values = layer(images.requires_grad_())
        return values, *torch.autograd.grad(values.sin().sum(), [images, *layer.parameters()])

    expected, calls, convolve = values_and_gradients(), [], getattr(winograd, form)
    monkeypatch.setattr(winograd, form, lambda *given: calls.append(1) or convolve(*given))
    Hardware().place(layer)
    for actual, wanted in zip(values_and_gradients(), expected, strict=True):
        assert (actual - wanted).norm() < 2e-4 * wanted.norm()
    assert bool(calls) == is_fast


@pytest.mark.parametrize("other", [{"padding": 2}, {"stride": 2}, {"groups": 2}, {"dilation": 2}])
def test_other_convolutions_are_left_alone(other):
    assert type(Hardware().place(nn.Conv2d(16, 8, 5, **other))) is nn.Conv2d
