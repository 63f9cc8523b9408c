"""Where work runs. GPUs are declared to Ray, which hands out their ids as it would real ones."""

import inspect
import json
import os
import socket
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from flwr.server.superlink.fleet.vce import vce_api
from support.backbones import PLACES
from support.runs import FAST, ROOT, model_hash, pairs
from support.two_nodes import two_nodes

import fu_flower
from fu_flower.runtime import placement, simulation
from fu_flower.runtime.supervisor import is_listening
from fu_flower.settings import validate
from fu_flower.utils.cluster import actors, most_actors
from fu_flower.utils.progress import listening

PLACED = FAST | {"model.name": "support.backbones:Placed", "forget.method": "continue"}
PLACED |= {"audit.retrainings": 2, "audit.relearning-rounds": 0, "continue.rounds": 1}


def layout_of(values, clients=100):
    layout = dict(
        p.split("=") for p in placement.federation_config(validate(values), clients).split()
    )
    return [float(value) for value in layout.values()]


def test_each_gpu_gets_one_node(pretend_gpu):
    pretend_gpu.count = 4
    assert layout_of({"engine.cores": 16}, clients=2) == [4, 4, 1, 16, 4]


@pytest.mark.parametrize(
    ("cores", "gigabytes", "expected"),
    [(8, 64, [8, 1, 0, 8]), (8, 2, [2, 4, 0, 8]), (96, 512, [32, 3, 0, 96]), (2, 0, [1, 2, 0, 2])],
)
def test_cores_are_shared_by_as_many_actors_as_fit(cores, gigabytes, expected, monkeypatch):
    monkeypatch.setattr(placement, "free_memory", lambda: gigabytes << 30)
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    assert layout_of({"engine.cores": cores, "device": "cpu"}) == [*expected, 0]


def test_as_many_actors_are_planned_as_flower_has_threads_for():
    assert "with ThreadPoolExecutor() as executor" in inspect.getsource(vce_api.run_api)
    assert most_actors() == ThreadPoolExecutor()._max_workers


@pytest.mark.parametrize(
    ("machines", "expected", "is_short"),
    [
        ([{"CPU": 64}] * 2, [4, 22, 0], False),
        ([{"CPU": 4}] * 16, [16, 4, 0], True),
        ([{"CPU": 8, "GPU": 4}], [4, 1, 1], False),
        ([{"CPU": 8, "GPU": 4}] * 2, [8, 1, 1], True),
    ],
)
def test_a_small_driver_gives_each_actor_more_cores(
    machines, expected, is_short, monkeypatch, caplog
):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(placement, "_machines", lambda *_: machines)
    layout = placement.cluster_config(validate({}), {})
    assert [float(pair.split("=")[1]) for pair in layout.split()] == expected
    assert ("Flower serves 6 of" in caplog.text) == is_short


def test_actors_are_counted_machine_by_machine():
    machines = [{"CPU": 3, "GPU": 2}, {"CPU": 3}, {"CPU": 8, "GPU": 1}]
    assert [actors(machines, needed) for needed in ({"CPU": 2}, {"CPU": 1, "GPU": 1})] == [6, 3]


def places(folder):
    """Return the GPU ids, and the Ray nodes, on which steps were taken."""
    return map(
        set, zip(*(path.name.split("@") for path in (folder / PLACES).iterdir()), strict=True)
    )


def references(run):
    return {
        path.parent.name: path.read_bytes()[-999:]
        for path in run.path.glob("references/*/round-*2.*")
    }


def verdicts(run):
    rows = json.loads((run.path / "audit.json").read_text())["rows"]
    return [(row["verdict"], row["metrics"]["retained_acc"]) for row in rows]


@pytest.mark.slow
def test_clients_and_references_are_spread_over_declared_gpus(tmp_path, monkeypatch):
    shipped = tomllib.loads((ROOT / "federations" / "gpu.toml").read_text())
    layout = " ".join(pairs(shipped | {"init-args-num-cpus": 4, "init-args-num-gpus": 2}))
    monkeypatch.setattr(simulation, "federation_config", lambda *_: layout)
    inline = fu_flower.run(tmp_path / "inline", PLACED)
    monkeypatch.setenv(PLACES, str(tmp_path / PLACES))
    events = []
    with listening(events.append):
        apart = {"runtime": "simulation", "engine.side-by-side": True}
        run = fu_flower.run(tmp_path / "run", PLACED | apart)
    assert next(places(tmp_path)) == {"0", "1"}
    said = [event.text for event in events]
    assert ("2 workers share the references" in said, "reference 1" in said) == (True, False)
    assert len(references(run)) == 2
    assert (model_hash(run), references(run)) == (model_hash(inline), references(inline))


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are no two GPUs")
def test_two_real_gpus_give_the_weights_of_one(tmp_path, monkeypatch):
    values = PLACED | {"device": "cuda", "engine.deterministic": True}
    one = fu_flower.run(tmp_path / "one", values)
    monkeypatch.setenv(PLACES, str(tmp_path / PLACES))
    several = fu_flower.run(tmp_path / "several", values | {"runtime": "simulation"})
    assert len(next(places(tmp_path))) > 1
    assert (model_hash(several), references(several)) == (model_hash(one), references(one))


@pytest.mark.slow
def test_the_main_job_on_two_nodes_without_a_common_folder(tmp_path, tmp_path_factory):
    values = PLACED | {"forget.method": "zerofu", "engine.side-by-side": True}
    inline, hidden = fu_flower.run(tmp_path / "inline", values), tmp_path_factory.getbasetemp()
    with two_nodes(hidden, {PLACES: str(hidden / PLACES)}) as (address, disk):
        joined = values | {"runtime": "auto", "engine.ray-address": address}
        with pytest.raises(fu_flower.BadInput, match="no machine with a GPU"):
            fu_flower.train(tmp_path / "run", joined | {"device": "cuda"})
        run = fu_flower.run(tmp_path / "run", joined)
        assert is_listening(int(address.rpartition(":")[2]))
        (_, first), (_, second) = places(hidden), places(disk)
        assert len(first | second) == 2
        assert not (disk / run.path.relative_to(hidden)).exists()
    assert (model_hash(run), references(run)) == (model_hash(inline), references(inline))
    assert verdicts(run) == verdicts(inline)


def test_an_address_without_a_cluster_is_refused(tmp_path, fu):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"engine.ray-address=127.0.0.1:{ours.getsockname()[1]}"
        status, _, error = fu("train", "--out", tmp_path / "run", address)
    assert (status, "ray start --head" in error) == (2, True)
    assert not (tmp_path / "run").exists()
