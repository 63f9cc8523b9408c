"""Loss and validation accuracy in the progress bars, on a terminal and in a log."""

import re

import pytest
import torch
from support.runs import rounds_of

from fu_flower.engine import Optimiser, repeat
from fu_flower.engine.configuration import hardware_for
from fu_flower.runtime.job_folder import follow, writing_events
from fu_flower.settings import validate
from fu_flower.utils import display
from fu_flower.utils.progress import advance, describe_metrics, listening, track

pytestmark = pytest.mark.light


def test_a_log_has_each_quarters_loss_and_accuracy(trained, fu):
    _, _, err = fu("train", "train.rounds=4", "--out", trained)
    third, last = rounds_of(trained, "train")[2:]
    for line, accuracy in ((third, third["val_acc_before"]), (last, last["val_acc"])):
        figures = f"loss {line['loss']:#.3g}, validation accuracy {accuracy:.1%}"
        assert f"train: {line['round']} of 4, {figures}" in err
    assert "\x1b" not in err


def test_a_methods_own_steps_and_relearning_show_their_loss(trained, fu):
    err = fu("forget", trained, "--client", "1")[2] + fu("audit", trained)[2]
    for stage in ("zerofu", "reference 1", "relearning"):
        assert re.search(rf"{stage}: (\d+) of \1, loss -?\d", err), err


def test_the_loss_of_repeated_steps_is_the_latest():
    weight, events = torch.nn.Parameter(torch.tensor([4.0])), []
    optimiser, hardware = Optimiser([weight], "sgd", 1.0), hardware_for(validate({"device": "cpu"}))

    def step():
        optimiser.step(weight.sum())

    with listening(events.append):
        repeat(step, 2, state=iter([optimiser]), hardware=hardware, seed=0, label="steps")
    assert [event.detail for event in events] == ["", "loss 4.00", "loss 3.00"]


def test_a_terminal_shows_them_beside_the_bar(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    with display.showing_progress():
        list(track("[red]reference 1", range(20), metrics=lambda: {"loss": 0.5, "val_acc": 0.875}))
    last = re.sub(r"\x1b\[[\d;?]*\w", "", capsys.readouterr().err).split("\r")[-1]
    assert re.match(r"\[red]reference 1 ━+ 20/20 \S+ loss 0.500, validation accuracy 87.5%", last)


def test_a_log_has_a_line_each_minute_and_for_each_stage_of_one_name(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr(display.time, "monotonic", lambda: now[0])
    with display.showing_progress():
        for now[0], done in ((0, 0), (30, 1), (61, 2), (62, 3), (63, 100), (64, 0), (65, 100)):
            advance("train", done, 100)
    assert re.findall(r"train: (\d+)", capsys.readouterr().err) == ["2", "100", "100"]


def test_they_cross_from_another_process(tmp_path):
    path, events = tmp_path / "events.jsonl", []
    with writing_events(path):
        advance("train", 1, 2, describe_metrics({"loss": 123.4}))
    with path.open("rb") as file, listening(events.append):
        follow(file, lambda: False, path)
    assert [event.as_line() for event in events] == ["train: 1 of 2, loss 123"]
