"""From video files to clips."""

import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.videos import counting, write_moving_digits, write_video

import fu_flower
from fu_flower import BadInput
from fu_flower.data import named
from fu_flower.data.load import load
from fu_flower.data.selection import Selection
from fu_flower.data.simulated import simulate
from fu_flower.settings import validate
from fu_flower.tasks.video import read_clip


def numbers(file, frames):
    return read_clip(file, frames, 16)[:, 0, 0, 0].tolist()


@pytest.mark.parametrize(
    ("length", "frames", "picked"),
    [(3, 6, [0, 0, 1, 1, 2, 2]), (8, 4, [1, 3, 5, 7]), (1, 2, [0, 0]), (256, 2, [64, 192])],
)
def test_frames_are_evenly_spaced_and_a_short_video_is_padded(tmp_path, length, frames, picked):
    assert numbers(write_video(tmp_path / "a.avi", counting(length)), frames) == picked


def test_a_header_that_overstates_the_length_is_not_believed(tmp_path):
    whole = write_video(tmp_path / "a.avi", counting(40)).read_bytes()
    starts = [
        at for at in range(whole.index(b"movi"), len(whole)) if whole[at:].startswith(b"00dc")
    ]
    assert numbers(whole[: starts[8]], 4) == [1, 3, 5, 7]


def test_a_phones_video_is_turned_upright(tmp_path):
    top = np.zeros((2, 32, 32), np.uint8)
    top[:, :16] = 255
    clip = read_clip(write_video(tmp_path / "a.mp4", top, "mpeg4", rotation=90), 1, 16)[0]
    assert clip[:, :6].min() > 200 > 50 > clip[:, 10:].max()


def test_folders_archives_and_manifests_give_the_same_clips(tmp_path, caplog):
    folder = write_moving_digits(tmp_path / "clips", 20)
    files = sorted(folder.glob("*/*"))
    (folder / "d0" / "empty.MP4").touch()
    Image.new("L", (8, 8)).save(folder / "d0" / "cover.png")
    rows = "".join(f"{file.relative_to(tmp_path)},{file.parent.name}\n" for file in files)
    (tmp_path / "list.csv").write_text(f"video,label\n{rows}")
    sources = folder, shutil.make_archive(folder, "zip", folder), tmp_path / "list.csv"
    first, *others = (load(Selection(str(source), size=16, frames=4)) for source in sources)
    assert first.inputs.shape == (20, 4, 16, 16, 3)
    assert all(np.array_equal(first.inputs, other.inputs) for other in others)
    assert "empty.MP4" in first.skipped[0]
    assert "both images and videos" in caplog.text
    assert any("cover.png" in line for line in first.account.lines())


def test_a_scene_stays_with_one_party_and_in_one_split(tmp_path):
    given = {"data.source": str(write_moving_digits(tmp_path)), "data.public": 15, "data.frames": 2}
    settings = validate(given | {"data.partition": "disjoint", "data.clients": 5})
    held = simulate(settings).values()
    public = load(replace(Selection.of(settings), part="public"))
    parts = [
        h.dataset.metadata["group"].take(rows).present() for h in held for rows in h.rows.values()
    ]
    scenes = [scene for part in (*parts, public.metadata["group"].present()) for scene in part]
    assert len(scenes) == len(set(scenes)) == 80
    assert len(public) in (15, 16)
    assert sorted(label for h in held for label in set(h.labels("train"))) == list(range(10))


@pytest.mark.skipif(not shutil.which("bsdtar"), reason="bsdtar is not installed")
def test_ucf50_is_fetched_and_unpacked_once(tmp_path, monkeypatch):
    archive = tmp_path / "UCF50.rar"
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("FU_DATA", raising=False)
    monkeypatch.setitem(named.PUBLISHED, "ucf50", named.Published(archive.as_uri()))
    with pytest.raises(BadInput, match=r"unpack file:.* yourself"):
        named.fetch("ucf50")
    with tarfile.open(archive, "w") as stand_in:
        stand_in.add(write_moving_digits(tmp_path / "clips", 20), "UCF50")
    named.fetch("ucf50")
    archive.unlink()
    assert load(Selection("ucf50", size=16)).inputs.shape == (20, 16, 16, 16, 3)


def test_real_clips_in_a_folder_of_copies(real_data, tmp_path, monkeypatch):
    (tmp_path / "ucf50").symlink_to(real_data / "ucf_clips")
    monkeypatch.setenv("FU_DATA", str(tmp_path))
    given = {"data.source": "ucf50", "data.partition": "disjoint", "data.clients": 5}
    summary = fu_flower.inspect_data(given | {"data.image-size": 16})
    assert (summary["images"], summary["frames"], len(summary["classes"])) == (30, 16, 13)
    assert not summary["skipped"]
