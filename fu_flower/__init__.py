"""Remove a client from a trained federated model, and show whether that worked."""

from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.1.0"

# In a checkout, `strategies` and `clients` are links to the top-level folders. Flower's app bundle
# drops links, so there the two packages are found one level up.
if not Path(__file__).with_name("strategies").is_dir():
    __path__.append(str(Path(__file__).parent.parent))
