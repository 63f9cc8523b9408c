"""What was erased stays out, whatever a site does to its files, and nobody else goes in silence."""

import json
import random
import shutil

import pytest
from PIL import Image
from support.internals import public_samples
from support.registry import SITES, Registry, Scans, marks
from support.runs import contents, everything_below, places

import fu_flower
from fu_flower import BadInput, Run
from fu_flower.federation.protocol import Payload, Reply
from fu_flower.store.certificate import unchecked_of
from fu_flower.store.keys import SealedKey
from fu_flower.utils.errors import FuError


@pytest.fixture(params=[False, True], ids=["simulated", "sites"])
def registry(request, tmp_path):
    return Registry(tmp_path, request.param)


def others(registry, erased):
    return marks(row for row in registry.rows if not any(row is gone for gone in erased))


def taken(run):
    return {part.version.client: part.samples for part in Run.open(run).record.requests[-1].parts}


@pytest.mark.parametrize("is_purged", [False, True])
def test_a_respelt_or_blanked_id_brings_nobody_back(registry, is_purged):
    registry.train()
    erased = registry.of("407")
    registry.do("forget", groups="407")
    if is_purged:
        registry.do("purge")
    for respelt in ("{}.0", "{:0>8}", "P-{}"):
        for row in registry.rows:
            row["patient"] = respelt.format(row["patient"])
        registry.rows.reverse()
        registry.train()
        assert registry.used() == others(registry, erased)
    for row in erased:
        row["patient"] = ""
    registry.train()
    assert registry.used() == others(registry, erased)


def test_a_person_is_named_by_any_id_that_they_have_had(registry):
    registry.train()
    erased = registry.of("407")
    for row in erased:
        row["patient"] = "renamed"
    registry.train()
    erased += registry.admit("north", "renamed")
    registry.train()
    registry.do("forget", groups="407")
    assert (taken(registry.run), registry.used()) == ({"north": 4}, others(registry, erased))


def test_an_id_at_several_sites_or_in_another_spelling_is_put_to_the_operator(registry, tmp_path):
    alike = registry.admit("east", "00407") + registry.admit("west", "407.0")
    registry.train()
    before = contents(registry.run / "checkpoints"), (registry.run / "run.json").read_bytes()
    with pytest.raises(BadInput, match=r"'407' is held by east \(in another .*, north, west"):
        registry.do("forget", groups="407")
    with pytest.raises(BadInput, match="--everywhere"):
        registry.do("forget", groups="0408")
    assert (
        contents(registry.run / "checkpoints"),
        (registry.run / "run.json").read_bytes(),
    ) == before
    erased = registry.of("407")
    registry.do("forget", "north", groups="407")
    assert registry.used() == others(registry, erased)
    registry.do("forget", groups="407", everywhere=True)
    assert (taken(registry.run), registry.used()) == (
        {"east": 2, "west": 2},
        others(registry, erased + alike),
    )


def test_two_spellings_at_one_site_may_be_two_people(registry, caplog):
    other, third = registry.admit("north", "0407"), registry.admit("north", "00407")
    with pytest.raises(BadInput, match="ids of groups differ from another only"):
        registry.train()
    registry.train(**{"data.alike": "apart"})
    with pytest.raises(BadInput, match=r"no id '407\.0', but several .* as the site spells it"):
        registry.do("forget", "north", groups="407.0")
    erased = registry.of("407")
    registry.do("forget", "north", groups="407")
    assert (taken(registry.run), "fu readmit" in caplog.text) == ({"north": 2}, True)
    assert registry.used() == others(registry, erased + other + third)
    assert {group for _, group in registry.held_out()} == {"0407", "00407"}
    run = Run.open(registry.run)
    assert "lookalikes" in unchecked_of(run, run.record.requests[0])
    registry.do("purge")
    registry.do("forget", "north", groups="00407")
    assert taken(registry.run) == {"north": 2}
    registry.do("readmit", "north", groups="0407")
    assert (registry.used(), registry.held_out()) == (others(registry, erased + third), [])


def test_a_wider_request_for_an_erased_person_is_recorded_and_holds(registry):
    registry.train()
    erased = registry.of("407")
    registry.do("forget", "north", groups="407")
    run = registry.do("forget", groups="407", everywhere=True, ticket="T-2")
    assert run.record.requests[1].ticket == "T-2"
    assert run.record.requests[1].hash_after == run.record.requests[0].hash_after
    erased += registry.admit("east", "407")
    registry.train()
    assert (registry.used(), registry.held_out()) == (others(registry, erased), [])


def test_a_lookalike_is_held_out_and_listed_until_it_is_readmitted(registry, caplog):
    registry.train()
    erased = registry.of("407")
    registry.do("forget", groups="407")
    registry.do("purge")
    same_number, twin = registry.admit("east", "407"), [erased[0] | {"patient": "999"}]
    registry.rows += twin
    registry.train()
    assert registry.used() == others(registry, erased + same_number + twin)
    assert registry.held_out() == [("east", "407"), ("east", "407"), ("north", "999")]
    assert [c.get("held_out") for c in fu_flower.status(registry.run)["clients"]] == [2, 1, None]
    assert "fu readmit" in caplog.text
    with pytest.raises(BadInput, match="holds out nothing called '407'"):
        registry.do("readmit", "north", groups="407")
    registry.do("readmit", "east", groups="407")
    registry.do("readmit", "north", groups="999")
    same_number += registry.admit("east", "407")
    registry.train()
    assert (registry.used(), registry.held_out()) == (others(registry, erased), [])
    with pytest.raises(BadInput, match=r"east, north \(erased there\)"):
        registry.do("forget", groups="407")
    registry.do("forget", "east", groups="407")
    assert registry.used() == others(registry, erased + same_number)


def test_equal_rows_of_other_people_stay(registry):
    registry.rows += [row | {"patient": "999"} for row in registry.of("407")]
    registry.train()
    erased = registry.of("407")
    registry.do("forget", groups="407")
    registry.rows.reverse()
    registry.train()
    assert (registry.used(), registry.held_out()) == (others(registry, erased), [])


def test_a_site_that_lost_its_ledger_trains_only_on_the_data_that_the_run_knows(tmp_path):
    registry = Registry(tmp_path, is_real=True)
    registry.train(**{"train.quorum": 1})
    trained = registry.nodes()[1].client_data("north").ids("train")[0]
    registry.do("forget", samples=trained)
    kept, backup = registry.used(), shutil.copytree(tmp_path / "north", tmp_path / "backup")
    shutil.rmtree(tmp_path / "north")
    registry.train()
    assert registry.used() == kept
    shutil.rmtree(tmp_path / "north")
    registry.rows = registry.rows[9:] + registry.rows[:9]
    with pytest.raises(FuError, match=r"north.*ledger .* is lost"):
        registry.train()
    shutil.copytree(backup, tmp_path / "north", dirs_exist_ok=True)
    registry.train()
    assert registry.used() == kept


def test_the_same_bytes_are_the_same_sample_at_any_site(clinic, tmp_path):
    scans = clinic.paths("Jane-Roe-000")
    copies = clinic.paths("Jane-Roe-003")[:2] + clinic.paths("Jane-Roe-004")[:1]
    for copy, scan in zip(copies, scans, strict=False):
        shutil.copy(clinic.folder / scan, clinic.folder / copy)
    run = fu_flower.train(tmp_path / "run", clinic.settings).path
    fu_flower.purge(fu_flower.forget(run, groups="Jane-Roe-000"))
    assert taken(run) == {"east": 6, "north": 1}
    later = clinic.paths(clinic.admit(hospital="west"))
    shutil.copy(clinic.folder / scans[3], clinic.folder / later[0])
    Image.open(clinic.folder / scans[2]).save(clinic.folder / later[1], compress_level=0)
    fu_flower.train(run, {"train.rounds": 3})
    assert places(run).keys().isdisjoint([*scans, *copies, *later])
    assert fu_flower.status(run)["clients"][2]["held_out"] == 3
    fu_flower.readmit(run, "west", groups=clinic.rows[-1][3])
    assert [path in places(run) for path in later] == [False, True, True, True]


@pytest.mark.parametrize("kind", [Scans, Registry])
def test_a_leavers_files_are_known_at_another_site_and_its_rows_are_not(kind, tmp_path):
    registry = kind(tmp_path, is_real=True)
    registry.train()
    registry.do("forget", "west")
    registry.do("purge")
    assert len(Run.open(registry.run).record.requests[0].files) == 30 * (kind is Scans)
    for row in registry.of("402"):
        row["site"] = "east"
    registry.train()
    assert registry.held_out() == [("east", "402")] * 2 * (kind is Scans)


def test_a_person_in_the_servers_share_can_be_named(tmp_path):
    registry = Registry(tmp_path, is_real=False)
    registry.train(**{"data.public": 10})
    used = {marker for _, marker in registry.used()}
    patient = next(row["patient"] for row in registry.rows if row["marker"] not in used)
    markers = {row["marker"] for row in registry.of(patient)}
    assert markers <= set(public_samples(registry.run)[:, 1, 0].tolist())
    registry.do("forget", groups=patient)
    assert markers.isdisjoint(public_samples(registry.run)[:, 1, 0].tolist())


def test_the_folder_holds_no_key_and_works_without_one(registry, tmp_path, monkeypatch):
    registry.train()
    erased = registry.of("407")
    registry.do("forget", groups="407")
    secret = SealedKey.of(registry.run).opened().secret
    assert secret.encode() not in everything_below(registry.run)
    monkeypatch.setenv("FU_ID_KEY", str(tmp_path / "another.key"))
    monkeypatch.setattr(registry, "save", lambda: None)
    assert registry.train().rounds == 2
    assert registry.used() == others(registry, erased)
    with pytest.raises(BadInput, match="no person or sample can be named"):
        registry.do("forget", groups="408")
    assert registry.do("forget", "east").members.keys() == {"north", "west"}


def test_a_site_is_sent_the_key_once_and_no_hash_of_a_row_leaves_it(tmp_path, monkeypatch):
    sent, pack = [], Payload.pack
    monkeypatch.setattr(Payload, "pack", lambda payload: sent.append(payload) or pack(payload))
    registry = Registry(tmp_path, is_real=True)
    registry.train()
    registry.do("forget", groups="407")
    registry.do("purge")
    secret = SealedKey.of(registry.run).opened().secret
    assert sum(secret in payload.model_dump_json() for payload in sent) == len(SITES)
    (ledger,) = tmp_path.glob("north/ledgers/*")
    cells = {name for entry in json.loads(ledger.read_text())["entries"] for name in entry[5]}
    replies = "".join(payload.model_dump_json() for payload in sent if isinstance(payload, Reply))
    assert len(cells) == 30
    assert not [name for name in cells if name in replies]


class Chaos:
    """Does to the registry what sites do, and remembers which rows are erased."""

    def __init__(self, registry, rng):
        self.registry, self.rng, self.erased, self.number = registry, rng, set(), 500

    def _some_rows(self, of_erased):
        rows = [row for row in self.registry.rows if (row["marker"] in self.erased) == of_erased]
        patient = self.rng.choice(rows or self.registry.rows)["patient"]
        return self.registry.of(patient) if patient else []

    def forget(self):
        if rows := self._some_rows(of_erased=False):
            self.registry.do("forget", groups=rows[0]["patient"], everywhere=True)
            self.erased |= {row["marker"] for row in rows}

    def purge(self):
        if Run.open(self.registry.run).record.requests:
            self.registry.do("purge")

    def respell(self):
        site, form = self.rng.choice(SITES), self.rng.choice(["0{}", "{} ", "x{}"])
        for row in (row for row in self.registry.rows if row["site"] == site and row["patient"]):
            row["patient"] = form.format(row["patient"]).strip()

    def blank(self):
        for row in self._some_rows(self.rng.random() < 0.7):
            row["patient"] = ""

    def resort(self):
        self.rng.shuffle(self.registry.rows)

    def copy(self):
        self.number += 1
        rows = self._some_rows(of_erased=True)
        self.registry.rows += [row | {"patient": str(self.number)} for row in rows]

    def move(self):
        site = self.rng.choice(SITES)
        for row in self._some_rows(self.rng.random() < 0.7):
            row["site"] = site

    def add(self):
        self.number += 1
        self.registry.admit(self.rng.choice(SITES), str(self.number))

    def lose_state(self):
        """Lose the ledger while the data changes, and restore it if the run refuses to go on."""
        registry = self.registry
        path = next(
            registry.folder.glob("north/ledgers/*" if registry.is_real else "run/samples.json")
        )
        backup, before = path.read_bytes(), registry.used()
        path.unlink()
        self.resort()
        try:
            registry.train()
        except FuError as error:
            assert "is lost" in str(error)  # noqa: PT017
        else:
            assert registry.used() == before
        path.write_bytes(backup)


@pytest.mark.parametrize("is_real", [False, True], ids=["simulated", "sites"])
@pytest.mark.parametrize(
    ("kind", "seed"), [(Registry, 0), (Registry, 1), (Registry, 2), (Scans, 3)]
)
def test_no_erased_row_ever_trains_again_and_no_other_goes_in_silence(
    kind, seed, is_real, tmp_path
):
    registry = kind(tmp_path, is_real)
    chaos = Chaos(registry, rng := random.Random(seed))
    steps = ["forget", "purge", "respell", "blank", "resort", "copy", "move", "add", "lose_state"]
    registry.train(**{"train.quorum": 1})
    for step in ["forget", *rng.sample(steps, len(steps)), *rng.choices(steps, k=4)]:
        getattr(chaos, step)()
        registry.train()
        used, listed = registry.used(), registry.held_out()
        assert not chaos.erased & {marker for _, marker in used}, step
        for row in (row for row in registry.rows if row["marker"] not in chaos.erased):
            site = row["site"]
            assert (site, row["marker"]) in used or (site, row["patient"]) in listed, step
