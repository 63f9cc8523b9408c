"""Hashes of what a result depends on beyond its settings: users' code and files.

Each list is empty for what comes with fu-flower, so those cache keys depend on the settings alone.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from fu_flower.settings import Settings
from fu_flower.utils import importing
from fu_flower.utils.source_hash import code_hash, content_hash

if TYPE_CHECKING:
    from fu_flower.strategies import Method


def method_source(method: "type[Method]") -> str | None:
    """Return `module:Class@hash` for another package's method, so that an edit makes it new."""
    if importing.is_ours(method):
        return None
    return f"{importing.reference_to(method)}@{method.source_hash()}"


def model_sources(settings: Settings) -> list[str]:
    """Return the hashes of the user's model factory, pretrained weights and training algorithm."""
    hashes, reference = _path_hashes(settings.model.weights), settings.model.name.partition("-")[0]
    if importing.is_reference(reference) and not reference.startswith(
        ("fu_flower.", "torchvision.")
    ):
        hashes.append(code_hash(importing.load(reference)))
    if importing.is_reference(settings.train.algorithm):
        hashes.append(code_hash(importing.load(settings.train.algorithm)))
    return hashes


def input_sources(method: "type[Method]", settings: Settings) -> list[str]:
    """Return `model_sources`, and the hash of the files in `server.data` if the method reads it."""
    reads_server_data = "server-data" in method.uses(settings)
    return model_sources(settings) + _path_hashes(
        settings.server.data if reads_server_data else None
    )


def _path_hashes(named: str | None) -> list[str]:
    return [content_hash(Path(named))] if named and os.path.isabs(named) else []
