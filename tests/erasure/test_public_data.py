"""The server's samples are not a leaver's own."""

from PIL import Image
from support.internals import public_samples
from support.runs import LIGHT
from support.sample_data import HOSPITALS, write_scans

import fu_flower


def test_what_was_set_aside_of_a_client_leaves_with_it(tmp_path):
    values = LIGHT | {"data.source": str(write_scans(tmp_path / "scans")), "data.public": 48}
    values |= {"data.columns": "client:hospital,group:patient", "data.partition": "natural"}
    run = fu_flower.train(tmp_path / "run", values | {"forget.method": "retrain"})
    before = {image.tobytes() for image in public_samples(run)}
    fu_flower.forget(run, "north")
    after = {image.tobytes() for image in public_samples(run)}
    scans = (n for n in range(120) if HOSPITALS[n // 4 % 3] == "north")
    of_north = {Image.open(tmp_path / f"scans/scans/{n}.png").tobytes() for n in scans}
    assert before & of_north
    assert after >= before - of_north
    assert (len(after), after & of_north) == (48, set())
