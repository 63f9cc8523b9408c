import pytest
from support.runs import ROOT

from fu_flower import BadInput
from fu_flower.settings import as_flat, gather, split_arguments, validate


def test_arguments_override_the_preset_and_become_typed(tmp_path):
    preset = tmp_path / "a=b.toml"
    preset.write_text("seed = 3\n[train]\nrounds = 7\nlr = 0.5\n")
    arguments = [
        str(preset),
        "train.rounds=9",
        "train.batch_size=4",
        "forget.client=1, 2",
        "device='cpu'",
    ]
    settings = validate(gather(*split_arguments(arguments)))
    assert (settings.seed, settings.train.rounds, settings.train.lr) == (3, 9, 0.5)
    assert (settings.train.batch_size, settings.forget.client, settings.device) == (
        4,
        ("1", "2"),
        "cpu",
    )
    assert validate(as_flat(settings)) == settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_preset_as_windows_saves_it(tmp_path, encoding):
    (preset := tmp_path / "p.toml").write_bytes(
        "# é\r\n[forget]\r\nclient = 4\r\n".encode(encoding)
    )
    assert validate(gather(preset, None)).forget.client == ("4",)


def test_a_path_in_a_preset_starts_at_the_preset_and_a_name_stays_a_name(tmp_path, monkeypatch):
    (tmp_path / "photos").mkdir()
    (tmp_path / "digits").mkdir()
    (preset := tmp_path / "p.toml").write_text('data.source = "photos"')
    assert gather(preset, None) == {"data.source": str(tmp_path / "photos")}
    monkeypatch.chdir(tmp_path)
    assert gather(None, {"data.source": "digits"}) == {"data.source": "digits"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train.round": 1}, "Did you mean 'train.rounds'"),
        ({"batch-size": 1}, "train.batch-size"),
        ({"train": 1}, "Did you mean 'train\\."),
        ({"train.lr": "fast"}, "train.lr='fast'.*number"),
        ({"train.lr": "nan"}, "finite"),
        ({"train.fraction": 0}, "greater than 0"),
        ({"data.partition": "dirichelt"}, "'dirichlet'"),
        ({"model.conditioned": "maybe"}, "'auto', or .*boolean"),
        ({"data.test": 0.5, "data.validation": 0.5}, "nothing to train on"),
    ],
)
def test_a_wrong_setting_is_named(values, message):
    with pytest.raises(BadInput, match=message):
        validate(values)


@pytest.mark.parametrize(
    "preset", sorted(ROOT.glob("experiments/*.toml")), ids=lambda path: path.name
)
def test_every_preset_is_valid(preset):
    assert validate(gather(preset, None)) != validate({})
