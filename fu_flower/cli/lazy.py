"""Modules that are imported on first use, so that `fu --help` starts without them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "api",
    "display",
    "federations",
    "records",
    "research",
    "runs",
    "settings",
    "tables",
    "ticket_tables",
]


class _LazyModule:
    def __init__(self, module: str) -> None:
        self._module = f"fu_flower.{module}"

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    from fu_flower import api, settings
    from fu_flower.cli import tables
    from fu_flower.cli.tables import research
    from fu_flower.cli.tables import tickets as ticket_tables
    from fu_flower.deploy import federation as federations
    from fu_flower.store import records
    from fu_flower.store import run as runs
    from fu_flower.utils import display
else:
    api, display, settings, tables = map(
        _LazyModule, ("api", "utils.display", "settings", "cli.tables")
    )
    federations, research = _LazyModule("deploy.federation"), _LazyModule("cli.tables.research")
    ticket_tables = _LazyModule("cli.tables.tickets")
    records, runs = _LazyModule("store.records"), _LazyModule("store.run")
