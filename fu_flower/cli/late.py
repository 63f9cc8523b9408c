"""Modules that are imported when a command first uses them, so that `fu --help` needs none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["api", "display", "federations", "records", "research", "runs", "settings", "tables"]


class _Late:
    def __init__(self, module: str) -> None:
        self._module = f"fu_flower.{module}"

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    from fu_flower import api, display, settings, tables
    from fu_flower.deploy import federation as federations
    from fu_flower.store import records
    from fu_flower.store import run as runs
    from fu_flower.tables import research
else:
    api, display, settings, tables = map(_Late, ("api", "display", "settings", "tables"))
    federations, research = _Late("deploy.federation"), _Late("tables.research")
    records, runs = _Late("store.records"), _Late("store.run")
