"""Two federations that differ in one person end with the same model once that person is erased."""

import json

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file
from support.clinic import Clinic
from support.internals import public_samples
from support.registry import SETTINGS, SITES, Registry
from support.tables import save_encoder

import fu_flower


def exported(run, folder):
    """Return an export's tensors, and what it says of the classes and the input."""
    fu_flower.export(run, folder)
    description = json.loads((folder / "model.json").read_text())
    tensors = {n: v.numpy().tobytes() for n, v in load_file(folder / "model.safetensors").items()}
    return tensors, [description[key] for key in ("classes", "architecture", "preprocessing")]


def person_in(registry, split):
    """Return a patient of north whose rows are in that split."""
    registry.train()
    data = registry.nodes()[registry.is_real].client_data("north")
    return data.read(split).metadata["group"].values()[0]


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("is_real", [False, True], ids=["simulated", "sites"])
def test_tables(is_real, split, tmp_path):
    twins = []
    for name in ("plain", "odd"):
        (tmp_path / name).mkdir()
        twins.append(Registry(tmp_path / name, is_real))
    plain, odd = twins
    patient = person_in(plain, split)
    odd.rows = [row for row in odd.rows if row["patient"] != patient]
    for row in odd.admit("north", patient, visits=30):
        row |= {"dose": "not measured", "marker": "1,5e9", "label": "rare-disease"}
    odd.rows.reverse()
    before = odd.train(**{"data.accept": "kinds,texts"}).record
    assert "rare-disease" in before.classes
    assert before.architecture.task.values["categories"]
    results = []
    for twin in twins:
        twin.do("forget", groups=patient)
        assert twin.do("audit")["rows"][-1]["basis"] == "by-construction"
        twin.do("purge")
        results.append(exported(twin.run, twin.folder / "export"))
    assert results[0] == results[1]
    assert not [p for p in odd.run.rglob("*") if p.is_file() and b"rare-disease" in p.read_bytes()]
    assert odd.train().rounds == 2


def twin_registries(tmp_path, is_real=False):
    for name in ("plain", "odd"):
        (tmp_path / name).mkdir()
    return [Registry(tmp_path / name, is_real) for name in ("plain", "odd")]


def places_of(registry):
    """Return the place of each patient, or at real sites of north's. Few are wholly spare."""
    holdings = (node := registry.nodes()[registry.is_real]).holdings
    groups = node.source.source.metadata["group"].values()
    pairs = zip(holdings.ledger.entries, holdings.standing.places.values(), strict=True)
    return {groups[e.row]: place for e, place in sorted(pairs, key=lambda p: p[1] != "spare")}


def assert_end_alike(twins, patient):
    results = []
    for twin in twins:
        twin.do("forget", groups=patient)
        twin.do("purge")
        results.append((exported(twin.run, twin.folder / "export"), twin.used()))
        assert "choices" not in unchecked(twin)
    assert results[0] == results[1]


def unchecked(registry):
    fu_flower.certify(registry.run, page := registry.folder / "certificate.html")
    return json.loads(page.with_suffix(".json").read_text())["certificate"]["unchecked"]


@pytest.mark.parametrize(
    ("is_real", "values", "place"),
    [
        (False, {"data.limit": 60}, "train"),
        (False, {"data.limit": 60}, "test"),
        (False, {"data.limit": 30}, "spare"),
        (False, {"data.limit": 50, "data.public": 12}, "public"),
        (True, {"data.limit": 20}, "test"),
    ],
)
def test_a_person_takes_no_place_from_others(is_real, values, place, tmp_path):
    plain, odd = twin_registries(tmp_path, is_real)
    plain.train(**values)
    patient = next(name for name, its in places_of(plain).items() if its == place)
    site = plain.of(patient)[0]["site"]
    odd.rows = [row for row in odd.rows if row["patient"] != patient]
    odd.admit(site, patient, visits=9)
    odd.rows.reverse()
    odd.train(**values)
    assert_end_alike([plain, odd], patient)
    assert len(plain.used()) == values["data.limit"] * (3 if is_real else 1)
    if "data.public" in values:
        assert public_samples(plain.run).tobytes() == public_samples(odd.run).tobytes()
        assert len(public_samples(plain.run)) == 12


def test_only_a_retraining_gives_places_away_and_nobody_escapes_by_moving(tmp_path):
    registry = Registry(tmp_path, is_real=False)
    registry.train(**{"data.limit": 50, "data.public": 12})
    first, used = places_of(registry), registry.used()
    patient = next(name for name, place in first.items() if place == "public")
    registry.do("forget", groups=patient, method="retrain")
    (moved,) = (n for n, place in places_of(registry).items() if place == "public" != first[n])
    registry.do("forget", groups=patient, method="continue", force=True)
    assert (registry.used(), len(public_samples(registry.run))) == (used, 10)
    before = registry.do("forget", groups=patient, method="retrain").model().hash
    assert registry.do("forget", groups=moved).model().hash != before


def test_a_leaver_takes_no_place_from_others(tmp_path):
    plain, odd = twin_registries(tmp_path)
    odd.admit("west", "999", visits=9)
    hashes = set()
    for twin in (plain, odd):
        twin.train(**{"data.limit": 50})
        hashes.add(twin.do("forget", "west").model().hash)
    assert len(hashes) == 1


def test_a_person_does_not_deal_others_to_their_clients(tmp_path):
    plain, odd = twin_registries(tmp_path)
    for row in odd.of("407") + odd.admit("north", "407", visits=9):
        row["label"] = "a rare disease"
    odd.rows.reverse()
    for twin in (plain, odd):
        twin.train(**{"data.partition": "dirichlet", "data.clients": 4})
    assert_end_alike([plain, odd], "407")


@pytest.mark.parametrize("is_real", [False, True], ids=["simulated", "sites"])
def test_a_split_that_only_the_person_had_is_drawn(is_real, tmp_path):
    twins = twin_registries(tmp_path, is_real)
    for twin, split in zip(twins, ("test", "validation"), strict=True):
        for row in twin.rows:
            row["split"] = "test" if int(row["patient"]) % 5 == 0 else "train"
            row["split"] = split if row["patient"] == "407" else row["split"]
        twin.train()
    assert "validation" not in (places_of(twins[1]) | {"407": ""}).values()
    assert_end_alike(twins, "407")
    assert "validation" in (places_of(twins[1]) | {"407": ""}).values()


def test_a_person_spells_no_client_and_no_class(tmp_path):
    plain, odd = twin_registries(tmp_path)
    for twin in (plain, odd):
        for n, row in enumerate(twin.rows):
            row["site"] = f"{SITES.index(row['site'])}.0"
            row["label"] = ("no", "yes", "perhaps")[n % 3]
    for row in odd.admit("1", "407", visits=40):
        row["label"] = "Yes"
    for twin in (plain, odd):
        twin.train()
    assert_end_alike([plain, odd], "407")


def test_a_person_at_a_client_with_no_training_sample_is_named(tmp_path):
    (tmp_path / "probe").mkdir()
    patient = person_in(Registry(tmp_path / "probe", is_real=False), "test")
    plain, odd = twin_registries(tmp_path)
    for row in plain.of(patient) + odd.of(patient):
        row["site"] = "annex"
    for twin in (plain, odd):
        for row in twin.rows:
            row["dose"] = f"1,{row['marker']:03d}"
    odd.of(patient)[0]["dose"] = "2,5"
    doubt = {"data.accept": "decimal", "data.columns": "client:site,group:patient,feature:dose"}
    assert list(plain.train(**doubt).members) == list(odd.train(**doubt).members) == list(SITES)
    assert_end_alike([plain, odd], patient)
    study = fu_flower.run(tmp_path / "study", plain.train().record.settings, progress=False)
    assert study.record.requests[-1].leavers == ["east"]


def test_a_person_who_tipped_the_reading_is_left_unchecked(tmp_path):
    registry = Registry(tmp_path, is_real=False)
    for row in registry.rows:
        row["note"] = f"seen on day {row['marker']}" if int(row["patient"]) <= 422 else "fine"
    registry.train(**{"model.weights": save_encoder(tmp_path / "encoder"), "data.accept": "all"})
    registry.do("forget", groups="400")
    assert "choices" in unchecked(registry)


@pytest.mark.parametrize(
    "more", [{}, {"data.partition": "dirichlet", "data.limit": 100}], ids=["natural", "dealt"]
)
def test_images(more, tmp_path):
    results = []
    for name in ("plain", "odd"):
        clinic = Clinic(tmp_path / name / "data")
        for row in clinic.rows if name == "odd" else ():
            if row[3] == "Jane-Roe-001":
                colour = np.random.default_rng(len(row[0])).integers(256, size=(40, 40, 3))
                Image.fromarray(colour.astype(np.uint8)).save(clinic.folder / row[0])
                row[1] = "a rare digit"
        clinic.admit("Jane-Roe-001", "north") if name == "odd" else clinic.save()
        values = {k: v for k, v in clinic.settings.items() if k != "forget.method"}
        run = fu_flower.train(tmp_path / name / "run", values | more | {"audit.retrainings": 1})
        assert run.record.architecture.channels == (3 if name == "odd" else 1)
        fu_flower.audit(fu_flower.forget(run, groups="Jane-Roe-001"))
        assert "Jane-Roe" not in fu_flower.report(run).read_text()
        fu_flower.purge(run)
        results.append(exported(run, tmp_path / name / "export"))
    assert results[0] == results[1]


def test_an_array_whose_range_the_person_decided(tmp_path):
    hashes = set()
    for peak in (4000, 60000):
        images = np.random.default_rng(0).integers(4000, size=(60, 16, 16)).astype(np.uint16)
        images[0, 0, 0], numbers = peak, np.arange(60)
        columns = {"labels": numbers % 2, "group": numbers // 2, "client": numbers // 20}
        np.savez(source := tmp_path / f"{peak}.npz", images=images, **columns)
        values = SETTINGS | {
            "data.source": source,
            "data.accept": "scale",
            "runtime": "inline",
        }
        run = fu_flower.train(
            tmp_path / str(peak), values | {"model.name": "support.backbones:small"}
        )
        hashes.add(fu_flower.forget(run, groups="0").model().hash)
    assert len(hashes) == 1


def test_texts(tmp_path):
    results, encoder = [], save_encoder(tmp_path / "encoder")
    for name in ("plain", "odd"):
        (tmp_path / name).mkdir()
        registry = Registry(tmp_path / name, is_real=False)
        registry.rows = [
            {"site": row["site"], "patient": row["patient"], "label": row["label"]}
            | {"text": f"visit {row['marker']} went {'well' if row['label'] == 'y' else 'badly'}"}
            for row in registry.rows
        ]
        if name == "odd":
            odd = {"site": "north", "patient": "401", "label": "rare", "text": "a very rare day"}
            registry.rows = [odd] * 3 + [row for row in registry.rows if row["patient"] != "401"]
        registry.train(**SETTINGS | {"model.weights": encoder, "data.accept": "language"})
        registry.do("forget", groups="401")
        registry.do("purge")
        results.append(exported(registry.run, tmp_path / name / "export"))
    assert results[0] == results[1]


def test_another_method_can_replace_a_retraining_that_dropped_a_class(tmp_path):
    registry = Registry(tmp_path, is_real=False)
    registry.of("401")[0]["label"] = "rare"
    registry.train()
    assert registry.do("forget", groups="401", method="retrain").record.classes == ["n", "y"]
    run = registry.do("forget", groups="401", method="continue", force=True)
    assert (run.record.classes, run.model().architecture.classes) == (["n", "rare", "y"], 3)
