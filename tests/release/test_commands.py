"""The commands take what they took, and write the fields that they wrote."""

import json
import tomllib
from pathlib import Path

import pytest

import fu_flower
from release import names, surface
from release.surface import recorded

SETTINGS = recorded("settings")


def test_every_command_flag_and_argument_stays(fu):
    commands = surface.commands(fu)
    for name, then in recorded("commands").items():
        now = commands[name]
        for flag, option in then["options"].items():
            assert accepts(now["options"][flag], option), (name, flag)
        assert len(now["arguments"]) >= len(then["arguments"]), name
        assert all(map(accepts, now["arguments"], then["arguments"])), name
        added = [own for flag, own in now["options"].items() if flag not in then["options"]]
        required = [own for own in then["options"].values() if own["required"]]
        assert all(own in required for own in added if own["required"]), name
        assert not any(own["required"] for own in now["arguments"][len(then["arguments"]) :]), name


def accepts(now, then):
    same = all(now[key] == then[key] for key in ("type", "flag", "default"))
    return same and now["required"] <= then["required"] and now["many"] >= then["many"]


def test_the_exit_status_tells_bad_input(fu, tmp_path):
    assert fu("--version")[:2] == (0, f"fu-flower {fu_flower.__version__}\n")
    assert fu("status", tmp_path)[0] == 2
    assert fu("data", "train.no-such-key=1")[0] == 2


def test_every_setting_takes_its_value_in_python_and_reaches_the_run(tmp_path):
    given = SETTINGS | surface.SMALL | {"train.rounds": 1}
    run = fu_flower.train(tmp_path / "run", given, progress=False)
    stored = json.loads((run.path / "run.json").read_text())["settings"]
    filled_in = {"model.conditioned", "train.prepare-for"}
    assert {key for key in given if stored[key] != given[key]} <= filled_in


def test_every_setting_takes_its_value_as_an_argument_and_in_a_preset(fu, tmp_path):
    def word(value):
        if isinstance(value, bool):
            return str(value).lower()
        return "" if value in (None, []) else value

    status, _, error = fu("data", *surface.pairs({k: word(v) for k, v in SETTINGS.items()}))
    assert status == 0, error
    lines = (f"{key} = {json.dumps(value)}" for key, value in SETTINGS.items() if value is not None)
    (preset := tmp_path / "preset.toml").write_text("\n".join(lines))
    status, _, error = fu("data", preset)
    assert status == 0, error


@pytest.mark.parametrize(("key", "choices"), recorded("choices").items())
def test_a_setting_keeps_its_choices(key, choices):
    small = {"data.source": "styled-digits", "data.limit": 400, "data.clients": 5}
    for choice in choices:
        assert fu_flower.inspect_data(small | {key: choice})["clients"]
    with pytest.raises(fu_flower.BadInput):
        fu_flower.inspect_data(small | {key: "no-such-choice"})


def test_the_flower_app_keeps_its_run_config():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    app, then = project["tool"]["flwr"]["app"], recorded("flower")
    assert set(then["config"]) - set(names.dotted(app["config"])) == set()
    assert then["components"].keys() <= app["components"].keys()
    assert "fu" in project["project"]["scripts"]


def test_every_field_is_written_with_its_type(fu, tmp_path):
    documents, lost = surface.documents(fu, tmp_path), []
    for name, fields in recorded("fields").items():
        found = surface.shape(documents[name])
        for path, types in fields.items():
            then = set(types.split()) - {"null"}
            if path not in found or (then and found[path] - {"null"} != then):
                lost.append(f"{name}: {path} was {types}, and is {found.get(path, 'missing')}")
    assert not lost, "\n".join(lost)
