"""A site's log of what it sent: a line for each reply, which holds none of the values."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from flwr.app import Message

from fu_flower.federation.disclosures import Disclosure
from fu_flower.store.records import now
from fu_flower.utils.files import private_file, private_folder

SENT_LOG = "sent.jsonl"


def log_reply(
    state: Path, reply: Message, handler: str | None, disclosed: Collection[Disclosure]
) -> None:
    """Append a line on `reply` to the log in the site's `state` folder."""
    parts = [str(reply.content.config_records["fu"]["json"]).encode()]
    parts += [record["flat"].data for record in reply.content.array_records.values()]
    line = {
        "time": now(),
        "run": str(reply.metadata.run_id),
        "message": reply.metadata.message_type,
        "handler": handler,
        "disclosed": sorted(disclosed),
        "bytes": sum(map(len, parts)),
        "sha256": hashlib.sha256(b"".join(parts)).hexdigest(),
    }
    with private_file(private_folder(state) / SENT_LOG).open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")
