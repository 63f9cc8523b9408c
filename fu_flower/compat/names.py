"""The names of release 0.1.0, each with the name that it stands for."""

_MOVED_BASELINES = (
    *("continuing", "ewc_sga", "fedbadt", "federaser", "fedgkt", "fedkdu", "fedmm", "fedosd"),
    *("fedquit", "fedrecovery", "knot", "mode", "negation", "pga"),
)
MODULES = {
    "fu_flower.clients.fedavg": "fu_flower.clients.training",
    "fu_flower.errors": "fu_flower.utils.errors",
    "fu_flower.hashing": "fu_flower.utils.hashing",
    "fu_flower.protocol": "fu_flower.federation.protocol",
    "fu_flower.strategies.fedavg": "fu_flower.strategies.training.fedavg",
} | {f"fu_flower.strategies.{m}": f"fu_flower.strategies.baselines.{m}" for m in _MOVED_BASELINES}
"""Modules, by their released path."""

MODULE_NAMES = {
    "fu_flower": {"Local": "ClientConfig"},
    "fu_flower.protocol": {"Answer": "Reply", "Question": "Instruction"},
    "fu_flower.settings": {"Section": "Options"},
    "fu_flower.strategies": {
        "Kept": "HistoryKind",
        "Local": "ClientConfig",
        "Setup": "StrategyContext",
    },
}
"""The names in each module."""

HOOKS = {"weigh": "client_weight", "meanwhile": "server_step"}
"""Methods of `FedAvg` and `Method` that a subclass may override under either name."""

TRAINER_METHODS = (
    *("decay", "score", "summary", "start"),
    *("configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate"),
)
"""Methods that a `Method` had itself, and that its `trainer` has. Overriding one changes that."""

_CLIENT_CONFIG = {
    "given": "extra_tensors",
    "each": "return_models",
    "everyone": "require_all",
    "scored": "evaluate",
}
_TRAINER = {
    "setup": "context",
    "local": "client_config",
    "shares": "state.client_weights",
    "trained": "state.client_models",
    "contributors": "state.clients",
    "try_out": "train_unsaved",
}
ATTRIBUTES = {
    "ClientConfig": _CLIENT_CONFIG,
    "FedAvg": _TRAINER,
    "Method": {old: f"trainer.{new}" for old, new in _TRAINER.items()} | {"setup": "context"},
    "Model": {"but": "replace"},
    "StrategyContext": {"nodes": "router"},
    "Train": {"shares": "client_weights", "each": "return_models"},
    "Vectors": {"of": "flatten", "into": "unflatten"},
}
"""The attributes and methods of each class."""

_LOCAL = {"local": "client_config"}
KEYWORDS = {
    "ClientConfig.__init__": _CLIENT_CONFIG,
    "FedAvg.__init__": {"setup": "context"} | _LOCAL,
    "Method.__init__": {"setup": "context"},
    "Method.at_leavers": _LOCAL,
    "Method.on_leavers": _LOCAL,
    "Method.phase": _LOCAL,
    "StrategyContext.__init__": {"nodes": "router"},
    "train_locally": {"question": "instruction"},
}
"""The keyword arguments of each function."""
