"""The public names of release 0.1.0."""

TOP = (
    *("BadInput", "FedAvg", "FedSycle", "Local", "Method", "Need", "Retrain", "Run", "RunFailed"),
    *("ZeroFU", "add_forgetting", "audit", "audit_cost", "compare", "export", "forget"),
    *("import_model", "inspect_data", "methods", "predict", "purge", "report", "run", "status"),
    *("sweep", "train"),
)
METHODS = {
    "Continue": "continue",
    "EWCSGA": "ewc-sga",
    "FedBadT": "fedbadt",
    "FedEraser": "federaser",
    "FedGKT": "fedgkt",
    "FedKDU": "fedkdu",
    "FedMM": "fedmm",
    "FedOSD": "fedosd",
    "FedQUIT": "fedquit",
    "FedRecovery": "fedrecovery",
    "FedSycle": "fedsycle",
    "Knot": "knot",
    "MoDe": "mode",
    "NoT": "not",
    "PGA": "pga",
    "Retrain": "retrain",
    "ZeroFU": "zerofu",
}
STRATEGIES = (*METHODS, "FedAvg", "Kept", "Local", "Method", "Need", "Setup", "Stage")

CALLED = (
    "fu_flower.clients.fedavg:train_locally",
    "fu_flower.hashing:derive_seed",
    "fu_flower.models:cross_entropy",
    "fu_flower.models:restore",
    "fu_flower.store.model:Model",
    "fu_flower.strategies:FedAvg",
    "fu_flower.strategies:Local",
    "fu_flower.strategies:Method",
    "fu_flower.strategies:Setup",
    "fu_flower.strategies:Stage",
    "fu_flower.testing:backbone",
    "fu_flower.testing:check_inline",
    "fu_flower.testing:check_method",
    "fu_flower.testing:check_through_flower",
)
SHOWN = (
    *CALLED,
    "fu_flower:__version__",
    "fu_flower.api:train",
    "fu_flower.cli:main",
    "fu_flower.client_app:app",
    "fu_flower.clients.node:Node",
    "fu_flower.engine:Batch",
    "fu_flower.protocol:Train",
    "fu_flower.protocol:Update",
    "fu_flower.server_app:app",
    "fu_flower.settings:Section",
)
MEMBERS = {
    "fu_flower:Run": (
        "open find settings members pending rounds model model_path result_path architecture "
        "label_counts derived_folder mark_derived comparison status"
    ),
    "fu_flower:FedAvg": (
        "vectors sample weigh decay meanwhile combine round score seed fresh hardware train "
        "try_out start configure_train aggregate_train configure_evaluate aggregate_evaluate"
    ),
    "fu_flower:Method": (
        "keeps starts_afresh citation forget train_original options_in own_settings uses stores "
        "check history leavers leavers_share phase on_leavers at_leavers recover"
    ),
    "fu_flower.store.model:Model": "but weights_for hash is_finite save load",
}


def dotted(table, prefix=""):
    """Return the keys of nested tables."""
    return [
        key
        for name, value in table.items()
        for key in (dotted(value, f"{prefix}{name}.") if type(value) is dict else [prefix + name])
    ]
