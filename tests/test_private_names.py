"""The modules of Flower and Ray whose private names we use are those that we have read.

If a test fails here, read what has changed in the module, mend our use of it, run the slow tests of
simulation and deployment, and write the new hash to `private_names.json`.
"""

import ast
import hashlib
import json
from importlib import metadata
from pathlib import Path

import pytest
from support.runs import ROOT

PINS = json.loads(Path(__file__).with_name("private_names.json").read_text())
PUBLIC = {"flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy"}
UNIMPORTED = {
    "flwr.app.message.message",  # The id in its metadata.
    "flwr.clientapp.client_app",  # Its mods.
    "ray._private.services",  # It starts the scripts that we fork.
    "ray._private.process_watcher",  # It reads which process a worker must not outlive.
    "ray._private.workers.default_worker",
    "ray._private.workers.setup_worker",
}


def file_of(module):
    package = module.partition(".")[0]
    path = Path(metadata.distribution(package).locate_file(module.replace(".", "/")))
    return next((p for p in (path.with_suffix(".py"), path / "__init__.py") if p.exists()), None)


def private_imports(path):
    """Yield the modules of Flower and Ray that a file imports from, apart from the public ones."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in ("flwr", "ray"):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                if node.module not in PUBLIC:
                    yield name if name.islower() and file_of(name) else node.module


def test_private_names_are_used_in_their_own_files_and_all_are_pinned():
    folders = (ROOT / name for name in ("fu_flower", "clients", "strategies"))
    used = {p: set(private_imports(p)) for folder in folders for p in folder.rglob("*.py")}
    assert {path.name for path, modules in used.items() if modules} == {"flower_private.py"}
    assert UNIMPORTED.union(*used.values()) == PINS.keys()


@pytest.mark.parametrize("module", PINS)
def test_a_module_is_as_it_was_read(module):
    assert hashlib.sha256(file_of(module).read_bytes()).hexdigest()[:16] == PINS[module]
