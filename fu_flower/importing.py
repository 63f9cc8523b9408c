"""Find the object that a user names as `module:attribute`."""

import os
import pkgutil
import re
import sys
from typing import Any

from fu_flower.errors import BadInput, describe

_REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def is_reference(text: str) -> bool:
    """Tell `module:attribute` from a name or a path."""
    return _REFERENCE.fullmatch(text) is not None


def load(reference: str) -> Any:
    """Import `module:attribute` from the installed packages or the working directory."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise BadInput(
            f"Cannot import {reference!r} ({describe(error)}). "
            "Install its module, or run from the folder that holds it."
        ) from error
