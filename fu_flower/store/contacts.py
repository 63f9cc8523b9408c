"""What the server last heard from each site of a run, in `logs/sites.json`."""

from pathlib import Path
from typing import Any

from fu_flower.store.layout import CONTACTS_FILE, FORMAT
from fu_flower.store.records import read_json
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_json

Contacts = dict[str, dict[str, Any]]
"""For each site, any of `node`, `last_seen`, `version`, `withholds`, `error` and `error_time`."""


def read_contacts(run: Path) -> Contacts:
    """Return what is known of each site. Like any log, the file may be missing or damaged."""
    try:
        return dict(read_json(run / CONTACTS_FILE, sites=dict)["sites"])
    except BadInput:
        return {}


def update_contacts(run: Path, news: Contacts) -> None:
    """Replace the fields that are in `news`, and keep the others."""
    known = read_contacts(run)
    sites = known | {site: known.get(site, {}) | fields for site, fields in news.items()}
    write_json(run / CONTACTS_FILE, {"format": FORMAT, "sites": sites})
