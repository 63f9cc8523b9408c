"""A user's network that fails on some size of batch is found out before it trains."""

import pytest
from support.runs import LIGHT
from torch import nn

import fu_flower
from fu_flower import BadInput, RunFailed

pytestmark = pytest.mark.light


class Squeezes(nn.Flatten):
    def forward(self, images):
        return super().forward(images).squeeze()


class TakesFew(nn.Flatten):
    def forward(self, images):
        return super().forward(images)[:64]


class Breaks(nn.Flatten):
    is_broken = False

    def forward(self, images):
        assert not (Breaks.is_broken and len(images) > 2 and not self.training), "it broke"
        return super().forward(images)


@pytest.mark.parametrize(("network", "size"), [(Squeezes, 1), (TakesFew, 128)])
def test_the_size_that_fails_is_named(network, size, tmp_path):
    with pytest.raises(BadInput, match=f"fails on a batch of {size} in evaluation mode"):
        fu_flower.train(tmp_path, LIGHT | {"model.name": network}, progress=False)
    assert not (tmp_path / "checkpoints").exists()


def test_an_audit_that_loses_figures_to_a_crash_fails(tmp_path, monkeypatch):
    values = LIGHT | {"model.name": Breaks, "forget.method": "retrain", "audit.retrainings": 0}
    run = fu_flower.train(tmp_path, values, progress=False)
    fu_flower.forget(run, "1", progress=False)
    monkeypatch.setattr(Breaks, "is_broken", True)
    with pytest.raises(RunFailed, match=r"lost figures to a crash.*it broke"):
        fu_flower.audit(run, progress=False)
