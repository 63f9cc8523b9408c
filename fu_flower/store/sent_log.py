"""A site's log of every reply that leaves it. It holds no values."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fu_flower.store.records import now
from fu_flower.utils.files import private_file, private_folder

if TYPE_CHECKING:
    from flwr.app import Message

SENT_LOG = "sent.jsonl"


def log_reply(config: Mapping[str, Any], reply: "Message", **facts: Any) -> None:
    """Append a line on `reply` to the log in the state folder of a node config, if it has one.

    `facts` replace the line's defaults, which say that nothing but an error left.
    """
    if "state" not in config:
        return
    if reply.has_error():
        parts = [str(reply.error.reason).encode()]
    else:
        parts = [str(reply.content.config_records["fu"]["json"]).encode()]
        parts += [record["flat"].data for record in reply.content.array_records.values()]
    line: dict[str, Any] = {"time": now(), "run": str(reply.metadata.run_id)}
    line |= {"message": reply.metadata.message_type, "handler": None, "disclosed": []}
    line |= {"summed": [], "masked_with": [], "in_clear": ["error"]} | facts
    line |= {"bytes": sum(map(len, parts)), "sha256": hashlib.sha256(b"".join(parts)).hexdigest()}
    state = private_folder(Path(str(config["state"])).expanduser())
    with private_file(state / SENT_LOG).open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")
