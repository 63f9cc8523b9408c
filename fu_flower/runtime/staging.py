"""Building a Flower app from the installed package, which has no pyproject.toml of its own."""

from collections.abc import Mapping
from pathlib import Path

import tomli_w

import fu_flower
from fu_flower import clients, strategies

APPS = {"serverapp": "fu_flower.server_app:app", "clientapp": "fu_flower.client_app:app"}


def stage_app(parent: Path, config: Mapping[str, str]) -> Path:
    """Write an app whose run config is `config` below `parent`, and return its folder."""
    app = parent / "fu-flower"
    app.mkdir()
    for package in (fu_flower, clients, strategies):
        source = Path(package.__path__[0])
        for file in source.rglob("*.py"):
            target = app.joinpath(*package.__name__.split("."), file.relative_to(source))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(file.read_bytes())
    project = {
        "project": {
            "name": app.name,
            "version": fu_flower.__version__,
            "description": fu_flower.__doc__,
            "license": "Apache-2.0",
        },
        "tool": {
            "flwr": {"app": {"publisher": app.name, "components": APPS, "config": dict(config)}}
        },
    }
    (app / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
    return app
