"""The folder of what is private to a client, and what a purge erases there."""

from pathlib import Path

from fu_flower.requests.versions import ErasedData
from fu_flower.store import migrate
from fu_flower.store.artifacts import Inventory, Store
from fu_flower.utils.files import cache_folder, private_folder
from fu_flower.utils.hashing import fingerprint


def simulated_state(source: str, *client: str) -> Path:
    """Return the folder of a simulated client's own files, or without one, of those of all."""
    return private_folder(cache_folder() / "clients") / fingerprint(source, *client)


def erase_at_client(state: Path, client: str, erased: ErasedData, current_hash: str) -> int:
    """Erase what derives from `erased` in a client's own folder, and return how many files."""
    migrate.convert_site((store := Store(state)).root, client)
    for artifact in (derived := Inventory(store).derived(erased, current_hash)):
        store.erase(artifact.path)
    return len(derived)
