"""Remove data from a trained federated model, and show whether that worked."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fu_flower.utils.errors import BadInput, RunFailed

if TYPE_CHECKING:
    from fu_flower.api import (
        add_forgetting,
        add_ticket,
        add_tickets,
        audit,
        audit_cost,
        certify,
        compare,
        erase,
        erase_plan,
        evaluate,
        export,
        forget,
        import_model,
        inspect_data,
        list_tickets,
        methods,
        predict,
        purge,
        readmit,
        report,
        run,
        status,
        sweep,
        sweep_cost,
        train,
        verify,
        withdraw_ticket,
        write_predictions,
    )
    from fu_flower.store.run import Run
    from fu_flower.strategies import ClientConfig, FedAvg, Method, Need
    from fu_flower.strategies.fedsycle import FedSycle
    from fu_flower.strategies.retrain import Retrain
    from fu_flower.strategies.zerofu import ZeroFU

__version__ = "0.3.0"
__all__ = [
    "BadInput",
    "ClientConfig",
    "FedAvg",
    "FedSycle",
    "Method",
    "Need",
    "Retrain",
    "Run",
    "RunFailed",
    "ZeroFU",
    "add_forgetting",
    "add_ticket",
    "add_tickets",
    "audit",
    "audit_cost",
    "certify",
    "compare",
    "erase",
    "erase_plan",
    "evaluate",
    "export",
    "forget",
    "import_model",
    "inspect_data",
    "list_tickets",
    "methods",
    "predict",
    "purge",
    "readmit",
    "report",
    "run",
    "status",
    "sweep",
    "sweep_cost",
    "train",
    "verify",
    "withdraw_ticket",
    "write_predictions",
]

# OpenMP reads this as PyTorch loads. Its threads then sleep soon after an operation, where they
# would otherwise spin, and keep each other off a core that another process also wants.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# CUDA reads this as it starts. With its default of 8 queues, further streams wait for each other.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")

# In a checkout, `strategies` and `clients` are links to the top-level folders. Flower's app bundle
# drops links, so there the two packages are found one level up.
if not Path(__file__).with_name("strategies").is_dir():
    __path__.append(str(Path(__file__).parent.parent))


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, since the strategies bring in torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    api = import_module("fu_flower.api")
    return getattr(api if hasattr(api, name) else import_module("fu_flower.strategies"), name)
