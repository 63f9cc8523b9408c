"""Keeps each client's class moments in the run folder, where a purge finds them."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from fu_flower.store.derived import remove
from fu_flower.store.folder import RunFolder
from fu_flower.store.records import Client
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_bytes
from fu_flower.utils.hashing import fingerprint
from fu_flower.zerofu.moments import Moments


def moments_path(run: RunFolder, client: Client) -> Path:
    """Return the file for a client's moments. It is another one once the client's data changes."""
    folder = run.path / "moments" / fingerprint(client.source or client.id)
    return folder / f"{fingerprint(client.digest)}.safetensors"


def save_moments(run: RunFolder, client: Client, moments: Moments) -> None:
    """Replace a client's moments."""
    path = moments_path(run, client)
    for outdated in set(path.parent.glob("*.safetensors")) - {path}:
        remove(outdated)
    run.mark_derived(path.parent, "class moments", [client.source or client.id])
    write_bytes(path, save(moments._asdict()))


def load_moments(run: RunFolder, client: Client) -> Moments | None:
    """Return a client's moments, if the run has them.

    Raises:
        BadInput: Their file is damaged.
    """
    path = moments_path(run, client)
    try:
        return Moments(**load_file(path)) if path.exists() else None
    except (SafetensorError, TypeError) as error:
        raise BadInput(
            f"{path} is damaged. Delete it, and `fu train --out {run.path}` asks client "
            f"{client.id} for its class moments again."
        ) from error
