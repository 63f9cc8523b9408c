"""Ordinary networks, checkpoints and a notebook's objects work, or are refused clearly."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from flwr.clientapp import ClientApp
from safetensors.torch import save_file
from support.files import some_digits, write_folders
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fu_flower
from fu_flower import BadInput
from fu_flower.engine import Hardware
from fu_flower.models import backbones, build, from_classifier, initial_weights, restore
from fu_flower.models.architecture import Architecture
from fu_flower.models.checkpoint_io import read_weights
from fu_flower.utils.importing import name_of

QUICK = {"runtime": "inline", "device": "cpu", "data.partition": "iid", "data.clients": 2}
QUICK |= {
    "train.rounds": 1,
    "forget.method": "retrain",
    "audit.retrainings": 0,
    "audit.features": 0,
}
PIXELS, LABELS = some_digits(400)
IMAGES = torch.tensor(PIXELS)[:, None] / 255


class Net(nn.Module):
    def __init__(self, classes=10, ending=lambda logits, features: logits):
        super().__init__()
        self.conv, self.norm, self.out = (
            nn.Conv2d(1, 6, 5),
            nn.BatchNorm2d(6),
            nn.Linear(216, classes),
        )
        self.ending = ending

    def forward(self, x):
        features = F.max_pool2d(self.norm(self.conv(x)).relu(), 2).view(-1, 6 * 6 * 6)
        return self.ending(self.out(features), features)


def shape(name, **more):
    return Architecture(
        **{"backbone": name_of(name), "channels": 1, "image_size": 16, "classes": 10} | more
    )


def fitted(inputs, labels, classes=10):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = Net(classes)
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(25):
        optimiser.zero_grad()
        F.cross_entropy(net(inputs), torch.tensor(labels)).backward()
        optimiser.step()
    return net.eval()


@pytest.mark.parametrize(
    "ending",
    [
        lambda logits, features: logits,
        lambda logits, features: logits.log_softmax(1),
        lambda logits, features: logits.softmax(1),
        lambda logits, features: (features, logits),
        lambda logits, features: {"features": features, "logits": logits},
        lambda logits, features: logits[..., None, None],
        lambda logits, features: 2 * logits,
    ],
)
def test_any_form_of_output_keeps_its_answers_trains_and_exports(ending, tmp_path):
    plain, architecture = Net(ending=ending).eval(), shape(factory := lambda: Net(ending=ending))
    network = restore(architecture, from_classifier(architecture, plain.state_dict()))
    ours = (
        Hardware(torch.device("cpu"))
        .place(network)
        .logits({"image": torch.tensor(PIXELS)[..., None]})
    )
    plain.ending = lambda logits, features: logits
    assert ours.argmax(1).equal(plain(2 * IMAGES - 1).argmax(1))
    run = fu_flower.train(tmp_path / "run", QUICK | {"model.name": factory, "data.limit": 600})
    assert fu_flower.evaluate(run)["accuracy"] > 0.3
    assert fu_flower.export(run, tmp_path / "out").with_name("model.pt2").exists()


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        (
            "best.pth.tar",
            lambda s: {"state_dict": s, "best": np.float64(0.9), "args": argparse.Namespace()},
        ),
        ("tutorial", lambda s: {"model_state_dict": s, "optimizer_state_dict": {"state": {}}}),
        (
            "lightning.ckpt",
            lambda s: {"state_dict": under("model.", s) | {"loss.weight": torch.ones(10)}},
        ),
        ("compiled.pt", lambda s: under("_orig_mod.module.", s)),
        ("other.pt", lambda s: {"epoch": 1, "student": s}),
        ("round-3.npz", None),
    ],
)
def test_checkpoints_in_their_wrappings(name, wrap, tmp_path):
    state = Net().state_dict()
    if wrap:
        torch.save(wrap(state), tmp_path / name)
    else:
        np.savez(tmp_path / name, *(value.numpy() for value in state.values()))
    weights = from_classifier(shape(Net), read_weights(tmp_path / name))
    assert weights["head.weight"].equal(state["out.weight"])
    assert weights["backbone.conv.weight"].equal(state["conv.weight"])


def test_refusals_give_the_true_cause(tmp_path):
    state = Net().state_dict()
    torch.save({"state_dict": state, "folder": Path("a")}, tmp_path / "a.pt")
    with pytest.raises(BadInput, match=r"pickled pathlib.*could run code"):
        read_weights(tmp_path / "a.pt")
    with pytest.raises(BadInput, match=r"under model\. and under ema\."):
        from_classifier(shape(Net), under("model.", state) | under("ema.", state))
    with pytest.raises(BadInput, match=r"its out\.weight has the shape \[3, 216\]"):
        from_classifier(shape(Net), Net(3).state_dict())
    with pytest.raises(BadInput, match=r"@app\.train"):
        fu_flower.add_forgetting(ClientApp(client_fn=lambda context: None), under)


def test_timm_and_transformers_by_name(tmp_path, monkeypatch):
    import timm
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    vit = ViTForImageClassification(
        ViTConfig(image_size=16, patch_size=8, num_labels=10, **sizes)
    ).eval()
    vit.save_pretrained(tmp_path)
    small, inputs, name = (
        timm.create_model("test_resnet", num_classes=10).eval(),
        IMAGES[:4],
        f"hf://{tmp_path}",
    )
    for plain, architecture in ((vit, shape(name)), (small, shape("timm:test_resnet"))):
        ours = restore(architecture, from_classifier(architecture, plain.state_dict()))(inputs)
        theirs = plain(inputs.expand(-1, 3, -1, -1))
        assert ours.allclose(getattr(theirs, "logits", theirs), atol=1e-5)
    first = initial_weights(shape(name, pretrained=name, classes=3), 0)
    assert first["backbone.vit.embeddings.cls_token"].equal(vit.vit.embeddings.cls_token)
    monkeypatch.setattr(
        "fu_flower.models.networks.download_weights", lambda _: tmp_path / "model.safetensors"
    )
    with pytest.raises(BadInput, match=r"set model\.name=hf://google/vit"):
        initial_weights(shape("cnn", pretrained="hf://google/vit"), 0)


def test_a_torchvision_classifier_imports_by_its_name():
    from torchvision.models import resnet18

    plain, architecture = resnet18(num_classes=10).eval(), shape("resnet18")
    ours = restore(architecture, from_classifier(architecture, plain.state_dict()))
    assert ours(IMAGES[:2]).allclose(plain(IMAGES[:2].expand(-1, 3, -1, -1)), atol=1e-5)


def test_vgg16s_published_weights_give_the_same_features_at_a_small_size():
    weight, maps = torch.randn(5, 512 * 49), torch.randn(3, 512, 2, 2)
    resized = backbones.as_vgg16(
        {"classifier.0.weight": weight}, {"3.weight": torch.empty(5, 512 * 4)}
    )
    expected = F.adaptive_avg_pool2d(maps, 7).flatten(1) @ weight.T
    assert (maps.flatten(1) @ resized["3.weight"].T).allclose(expected, atol=1e-2)


@pytest.mark.parametrize(
    ("scale", "order", "advice", "values"),
    [
        (
            lambda x: 2 * x - 1,
            sorted,
            "data.class-order=alphabetical",
            {"data.class-order": "alphabetical"},
        ),
        (lambda x: 2 * x - 1, lambda names: names[::-1], "again with data.class-order", None),
        (
            lambda x: (x - 0.13) / 0.31,
            list,
            "With model.mean=0.",
            {"model.mean": 0.13, "model.std": 0.31},
        ),
    ],
)
def test_an_import_is_scored_and_the_setting_that_fits_is_named(
    scale, order, advice, values, tmp_path, caplog
):
    names = [str(n) for n in range(5, 15)]
    folder = write_folders(tmp_path / "data", PIXELS, [names[n] for n in LABELS])
    plain = fitted(scale(IMAGES), [order(names).index(names[n]) for n in LABELS])
    given = QUICK | {"model.name": Net, "data.source": folder}
    fu_flower.import_model(plain.state_dict(), "0,1", tmp_path / "a", given)
    assert advice in caplog.text
    caplog.clear()
    values = values or {"data.class-order": order(names)}
    run = fu_flower.import_model(plain.state_dict(), "0,1", tmp_path / "b", given | values)
    assert ("import it again" in caplog.text, fu_flower.evaluate(run)["accuracy"] > 0.9) == (
        False,
        True,
    )


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (0.1307, 0.3081)])
def test_a_normalised_data_set_reaches_the_network_as_it_is(mean, std, tmp_path):
    inputs, labels = (IMAGES - mean) / std, torch.tensor(LABELS)
    loaders = tuple(
        DataLoader(TensorDataset(inputs[rows], labels[rows]))
        for rows in (slice(300), slice(300, None))
    )
    plain = fitted(inputs[:300], LABELS[:300])
    save_file(plain.state_dict(), tmp_path / "net.safetensors")
    given = QUICK | {"model.name": plain, "data.source": lambda: loaders}
    evaluation = fu_flower.evaluate(
        fu_flower.import_model(tmp_path / "net.safetensors", "0,1", tmp_path / "run", given)
    )
    theirs = (plain(inputs[300:]).argmax(1) == labels[300:]).float().mean().item()
    assert (evaluation["examples"], evaluation["accuracy"]) == (
        100,
        pytest.approx(theirs, abs=0.011),
    )
    assert not build(shape(plain)).backbone.conv.weight.equal(plain.conv.weight)


def test_a_notebooks_objects_stand_for_names(tmp_path):
    class Shrink(fu_flower.Method):
        name, needs = "shrink", frozenset()

        def forget(self, grid, original):
            return original.replace(weights=original.weights | {"head.bias": torch.zeros(10)})

    preset = {
        "train": {"rounds": 1},
        "data": {"limit": 200, "clients": 3},
        "audit": {"retrainings": 0},
    }
    run = fu_flower.train(
        tmp_path / "run", {"model.name": lambda: Net(), "forget.method": "retrain"}, preset=preset
    )
    assert (run.settings.runtime, run.rounds) == ("inline", 1)
    assert fu_flower.compare(run, "0", [Shrink])["rows"][-1]["id"] == "shrink"
    assert not fu_flower.forget(run, "0", Shrink).model().weights["head.bias"].any()
    with pytest.raises(BadInput, match="only in this process"):
        fu_flower.train(tmp_path / "other", {"model.name": lambda: Net(), "runtime": "simulation"})


@pytest.mark.parametrize(
    "setting",
    ["zerofu.rounds=10000000", "zerofu.batch-size=10000000", "forget.recovery-epochs=100000000"],
)
def test_absurd_counts_are_refused_before_the_request_is_recorded(setting, trained, fu):
    status, _, said = fu("forget", trained, "--client", "1", setting)
    assert (status, "less than or equal" in said, fu_flower.status(trained)["requests"]) == (
        2,
        True,
        [],
    )


@pytest.mark.parametrize(("size", "is_announced"), [(64, False), (224, True)])
def test_a_large_cnn_is_announced(size, is_announced, tmp_path, caplog, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(fu_flower.FedAvg, "fresh", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fu_flower.train(tmp_path, QUICK | {"data.limit": 20, "data.image-size": size})
    assert ("cnn has" in caplog.text, "368 MB" in caplog.text) == (is_announced, is_announced)
