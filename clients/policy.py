"""A site's policy: what may leave it and which code the server may name, and its log of replies."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from flwr.app import Message

from fu_flower.federation.disclosures import Disclosure
from fu_flower.store.records import now
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import private_file, private_folder
from fu_flower.utils.importing import is_reference

_UNLESS_REFUSED = {Disclosure.LABEL_COUNTS, Disclosure.SCALES, Disclosure.STYLES}
_WITH_LABEL_COUNTS = {Disclosure.MOMENTS, Disclosure.RIDGE, Disclosure.SCORES}


@dataclass(frozen=True)
class Policy:
    """The `allowed` disclosures, and the `modules` that may be imported. None means any."""

    allowed: frozenset[Disclosure] = frozenset(Disclosure)
    modules: tuple[str, ...] | None = None

    @classmethod
    def of_site(cls, config: Mapping[str, Any]) -> Self:
        """Read a site's node config. Without label counts, nothing that holds them is allowed.

        Raises:
            BadInput: A key that begins with `share` is unknown, or neither true nor false.
        """
        chosen = {kind: kind in _UNLESS_REFUSED for kind in Disclosure}
        for key in (key for key in config if key.lower().startswith("share")):
            if key not in chosen:
                raise unknown("key of its node config", key, list(map(str, Disclosure)))
            if (value := str(config[key]).lower()) not in ("true", "false"):
                raise BadInput(f"{key} in its node config is {value!r}. Make it true or false.")
            chosen[Disclosure(key)] = value == "true"
        allowed = {kind for kind in Disclosure if chosen[kind]}
        if Disclosure.LABEL_COUNTS not in allowed:
            allowed -= _WITH_LABEL_COUNTS
        if "modules" not in config:
            return cls(frozenset(allowed))
        modules, data = str(config["modules"]).replace(",", " ").split(), str(config.get("data"))
        if is_reference(factory := data.partition("(")[0]):
            modules.append(factory.partition(":")[0])
        return cls(frozenset(allowed), ("fu_flower", *modules))

    @property
    def withheld(self) -> list[Disclosure]:
        """The disclosures that are not allowed."""
        return [kind for kind in Disclosure if kind not in self.allowed]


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
