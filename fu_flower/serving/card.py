"""An export's model card and its example, and the files on which that example is tried."""

import csv
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from fu_flower.data.readers.cells import missing_pattern
from fu_flower.data.readers.columns import declared_columns
from fu_flower.data.readers.kinds import ZERO_PADDED
from fu_flower.data.reading import Choices
from fu_flower.engine import Weights
from fu_flower.tasks import Task
from fu_flower.tasks.image import ImageTask
from fu_flower.tasks.table import TableTask
from fu_flower.tasks.text import TextTask, TokenTask
from fu_flower.utils.names import NO_PART_OF_A_CATEGORY

CARD, EXAMPLE = "README.md", "example.py"
_KINDS = {"image": "image", "video": "video", "table": "table", "text": "text", "token": "text"}
_TEXTS = ("Good.", "The film was not what I had hoped for, and the meal was dull.", "fine " * 300)
_PATHS = ("backbone", "pretrained", "encoder", "weights")
_FOLDERS = re.compile(r"^(hf://)?/(?:.*/)?(?=[^/]+/?$)")


def preparation(task: Task, choices: Choices, extra_inputs: list[Task]) -> dict[str, Any]:
    """Return the entries of `model.json` from which the example prepares a sample."""
    if isinstance(task, ImageTask):
        task = replace(task, resample=choices.resample)
    described, more = task.describe(extra_inputs), dict[str, Any]()
    if isinstance(task, ImageTask):
        ends = choices.pixel_range or choices.deep_range or (0, 65535)
        more["deep_ranges"] = np.reshape(ends, (-1, 2)).tolist()
        more["float_range"] = list(choices.pixel_range or (0, 1))
    elif isinstance(task, TableTask):
        more = {
            "unused": list(task.unused),
            "coded": declared_columns(choices, "categorical", task.columns),
            "missing": missing_pattern(choices),
            "zero_padded": ZERO_PADDED.pattern if choices.zeros == "keep" else "",
            "ignored": NO_PART_OF_A_CATEGORY.pattern if choices.alike != "apart" else "",
        }
    elif isinstance(task, TextTask | TokenTask):
        more["prefix"] = task.prefix
    return described | {"preprocessing": described["preprocessing"] | more}


def without_paths(value: Any, key: str = "") -> Any:
    """Return a JSON value with only the last name of each network's and weights' absolute path."""
    if isinstance(value, dict):
        return {name: without_paths(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [without_paths(item, key) for item in value]
    return _FOLDERS.sub(r"\1", value) if isinstance(value, str) and key in _PATHS else value


def write_card(folder: Path, task: Task, about: Mapping[str, Any], has_program: bool) -> None:
    """Write the model card, and the example if there is a program for it to run."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("fu_flower.serving"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    values = {**about, "kind": _KINDS.get(task.name, "other"), "format": about["export_format"]}
    code = pages.get_template(f"{EXAMPLE}.jinja").render(values) if has_program else ""
    if has_program:
        (folder / EXAMPLE).write_text(code, "utf-8")
    (folder / CARD).write_text(
        pages.get_template(f"{CARD}.jinja").render(values, code=code), "utf-8"
    )


def trial_files(task: Task, weights: Weights, folder: Path) -> list[Path]:
    """Write made-up samples of several sizes, as a server would get them."""
    rng = np.random.default_rng(0)
    if isinstance(task, TextTask | TokenTask):
        (file := folder / "texts.txt").write_text("\n".join(_TEXTS))
    elif isinstance(task, TableTask):
        mean, factor = (weights[f"scaling.{name}"].numpy() for name in ("mean", "factor"))
        numbers = mean + rng.normal(size=(3, len(mean))) / np.where(factor > 0, factor, 1)
        words = ["Un-seen." if name in task.categories else "" for name in task.columns]
        with (file := folder / "rows.csv").open("w", newline="", encoding="utf-8") as content:
            rows = [[*row, "x"] for row in (*numbers.tolist(), words)]
            csv.writer(content).writerows([[*task.columns, "label"], *rows])
    elif task.name == "video":
        _write_video(
            file := folder / "clip.mkv", rng.integers(256, size=(5, 24, 40, 3), dtype=np.uint8)
        )
    elif isinstance(task, ImageTask):
        files = [folder / "small.png", folder / "large.png"]
        for file, shape in zip(
            files, [(11, 13, 4), (task.size + 9, 2 * task.size, 3)], strict=True
        ):
            Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)).save(file)
        return files
    else:
        np.save(file := folder / "samples.npy", task.blank_samples(3))
    return [file]


def _write_video(path: Path, frames: np.typing.NDArray[np.uint8]) -> None:
    import av

    with av.open(path, "w") as box:
        stream = box.add_stream("mpeg4", rate=5)
        stream.height, stream.width = frames.shape[1:3]
        for frame in (*(av.VideoFrame.from_ndarray(f, format="rgb24") for f in frames), None):
            box.mux(stream.encode(frame))
