import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from PIL import Image
from support.files import some_digits, write_folders
from support.runs import FAST, contents, lock_of, pairs

from fu_flower import Run
from fu_flower.models import restore
from fu_flower.models.architecture import Architecture
from fu_flower.tasks.pixels import to_input

pytestmark = pytest.mark.light


def test_the_commands_from_start_to_end(fu, tmp_path):
    pixels, labels = some_digits()
    data = write_folders(tmp_path / "data", pixels, [f"[bold]{label}:smile:" for label in labels])
    run, image = tmp_path / "my [run]", tmp_path / "a [b].png"
    Image.fromarray(pixels[0]).save(image)

    status, out, err = fu("train", *pairs(FAST), f"data.source={data}", "--out", run)
    assert (status, "Validation accuracy" in out, "train: 2 of 2" in err) == (0, True, True)
    assert fu("forget", run, "--client", "1", "--ticket", "[red]T-7[/x]")[0] == 0
    assert json.loads(fu("audit", run, "--json")[1])["leavers"] == ["1"]
    assert "reference-1" in fu("audit", run)[1]
    shown = fu("status", run)[1]
    assert all(text in shown for text in ("[red]T-7[/x]", "[bold]0:smile:", "withdrawn"))
    status = json.loads(fu("status", run, "--json")[1])
    assert (status["rounds"], len(status["classes"])) == (2, 10)
    assert {"id", "examples", "state"} <= status["clients"][0].keys()

    assert fu("export", run, "--to", tmp_path / "model", "--client", "2")[0] == 0
    (answer,) = json.loads(fu("predict", run, image, "--client", "2", "--json")[1])
    described = json.loads((tmp_path / "model" / "model.json").read_text())
    weights = safetensors.torch.load_file(tmp_path / "model" / "model.safetensors")
    network = restore(Architecture(**described["architecture"]), weights)
    logits = network(
        to_input(torch.from_numpy(pixels[:1, :, :, None])), torch.tensor(described["shares"])
    )
    assert answer == {
        "image": str(image),
        "label": described["classes"][logits.argmax()],
        "probability": pytest.approx(logits.softmax(dim=1).max().item(), rel=1e-4),
        "probabilities": pytest.approx(
            dict(zip(described["classes"], logits.softmax(dim=1)[0].tolist(), strict=True)), 1e-4
        ),
        "ids": {},
    }


def test_methods_lists_needs(fu):
    needs = {method["name"]: method["needs"] for method in json.loads(fu("methods", "--json")[1])}
    assert (needs["zerofu"], needs["retrain"]) == (["conditioned-model"], ["retained-data"])


def test_a_method_that_training_did_not_prepare_for(fu, tmp_path):
    fu("train", *pairs(FAST), "forget.method=retrain", "--out", tmp_path)
    before = contents(tmp_path)
    status, _, err = fu("forget", tmp_path, "--client", "0", "--method", "zerofu")
    assert (status, "train.prepare-for=zerofu" in err, contents(tmp_path)) == (2, True, before)
    possible = {m["name"]: m["possible"] for m in json.loads(fu("methods", tmp_path, "--json")[1])}
    assert (possible["zerofu"], possible["retrain"]) == (False, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("forget RUN --client 9", "no client '9'"),
        ("forget RUN --client 0 --method zerofo", "Did you mean 'zerofu'"),
        ("forget RUN --client 0 --client 1 --client 2 --client 3", "last client"),
        ("forget RUN --client 0 zerofu.round=1", "'zerofu.rounds'"),
        ("forget RUN --client 0 train.lr=0.3", "cannot change"),
        ("forget RUN --client 0 --method retrain data.source=RUN/gone", "does not exist"),
        ("forget RUN/none --client 0", "not a run folder"),
        ("forget RUN", "--client"),
        ("train --out RUN data.clients=5", "data.clients=4"),
        ("audit RUN", "no request"),
        ("predict RUN RUN/run.json", "Check the file"),
        ("predict RUN RUN/none.png", "Check the file"),
        ("export RUN --to RUN/run.json", "Cannot write"),
        ("export RUN --to RUN/model --client 9", "no client '9'"),
    ],
)
def test_bad_input_exits_2_and_leaves_the_run_as_it_was(fu, trained, command, message):
    before = contents(trained)
    status, out, err = fu(*(word.replace("RUN", str(trained)) for word in command.split()))
    assert (status, out) == (2, "")
    assert message in err
    assert contents(trained) == before


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("trian.rounds=1", "'train.rounds'"),
        ("data.source=minst", "Did you mean 'mnist'"),
        ("data.source=no/such/path", "does not exist"),
        ("data.source=empty", "no labelled data"),
        ("data.source=", "data.source"),
        ("forget.client=10", "no client '10'"),
        ("forget.method=none", "no method"),
        ("model.name=cnm", "Did you mean 'cnn'"),
        ("model.name=nowhere:net", "Cannot import"),
        ("model.name=torch.nn:Identity", "features of shape"),
        ("model.conditioned=false forget.method=zerofu", "conditioned model"),
        ("missing.toml", "Cannot read the preset"),
        ("rounds", "KEY=VALUE"),
    ],
)
def test_bad_input_to_a_new_run_makes_no_folder(fu, tmp_path, monkeypatch, argument, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    status, _, err = fu("run", *argument.split(), "--out", "new")
    assert (status, message in err, (tmp_path / "new").exists()) == (2, True, False)


def test_a_folder_with_other_files_is_not_taken_over(fu, tmp_path):
    (tmp_path / "thesis.tex").touch()
    assert (
        fu("train", "--out", tmp_path)[0] == fu("train", "--out", tmp_path / "thesis.tex")[0] == 2
    )
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_second_writer_is_refused_and_a_reader_is_not(fu, trained):
    with lock_of(trained):
        status, _, err = fu("forget", trained, "--client", "0")
        assert (status, "Another command" in err) == (2, True)
        assert fu("status", trained)[0] == 0
    assert not Run.open(trained).record.requests


@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 99}', "newer release"), ("{", "damaged")]
)
def test_a_run_that_cannot_be_read(fu, trained, content, message):
    (trained / "run.json").write_text(content)
    status, _, err = fu("status", trained)
    assert (status, message in err) == (2, True)


@pytest.mark.parametrize(
    ("command", "meaning"),
    [
        ("forget", "The run folder."),
        ("compare", "The run folder."),
        ("deploy init", "The federation's folder."),
    ],
)
def test_help_explains_each_argument_once(fu, command, meaning):
    status, out, _ = fu(*command.split(), "--help")
    assert (status, out.count(f"{meaning}  [required]")) == (0, 1)
    assert "\\" not in out


@pytest.mark.parametrize(
    ("command", "status", "error"),
    [("--help", 0, ""), ("status RUN", 0, ""), ("run train.ronds=1", 2, "mean 'train.rounds'")],
)
def test_quick_commands_import_neither_torch_nor_flower(trained, command, status, error):
    words = command.replace("RUN", str(trained)).split()
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fu_flower", *words],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert (ended.returncode, error in ended.stderr, "typer" in imported) == (status, True, True)
    assert not imported & {"torch", "flwr", "ray", "sklearn", "numpy"}
