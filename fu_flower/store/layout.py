"""The format of what is stored, and the names of the files that several modules know."""

FORMAT = 3

RUN_FILE = "run.json"
LABELS_FILE = "labels.json"
METRICS_FILE = "metrics.jsonl"
AUDIT_FILE = "audit.json"
LEDGER_FILE = "samples.json"
ID_KEY_FILE = "sealed-key.json"
TICKETS_FILE = "tickets.json"
EXPORTS_FILE = "exports.json"
PLAN_FILE = "logs/plan.json"
CANARY_KEY_FILE = "canary.key"
CONTACTS_FILE = "logs/sites.json"
LOCK_FILE = ".lock"
REPORT_FILES = ("report.html", "report")
OWN_FILES: tuple[str, ...] = (
    RUN_FILE,
    AUDIT_FILE,
    LABELS_FILE,
    LEDGER_FILE,
    ID_KEY_FILE,
    *REPORT_FILES,
)
OWN_FILES += (TICKETS_FILE, EXPORTS_FILE)

ORIGIN_FILE = "origin.json"
"""In a folder: what it holds, and from which data."""
CLAIMS = ".store"
"""In a store's root: an empty file for each folder there that only fu-flower writes to."""

MODEL_FILE = "model.safetensors"
COST_FILE = "cost.json"
LINEAGE_FILE = "lineage.json"
RECEIPT_FILE = "receipt.json"
COMPARISON_FILE = "comparison.json"
CONTACT_SHEET = "contact-sheet.png"
GENERATED_IMAGES = "generated/sample.safetensors"
"""Beside a request's result: some of the images that its method made and trained on."""
CONTINUED = "continued"
"""Beside a request's result: the checkpoints of the training that went on from it."""
OPTIMISER_STATE = "optimiser"
BEST_ROUND = "best"
BEFORE_JOINING = "before-joining"
"""Among a training's checkpoints: the rounds after which a client trained for the first time."""
HISTORY = "history"
SENT_ROUNDS = "trackers/sent"

EXPORTED_PROGRAM = "model.pt2"
EXPORTED_ONNX = "model.onnx"
EXPORTED_CLASSIFIER = "classifier.safetensors"
EXPORTED_DESCRIPTION = "model.json"
EXPORTED_FILES = (
    MODEL_FILE,
    EXPORTED_PROGRAM,
    EXPORTED_ONNX,
    EXPORTED_CLASSIFIER,
    EXPORTED_DESCRIPTION,
)
"""The files that only an export can have. Its description lists any others."""
EXPORTED_SIGNATURE = "signature.json"
HAS_HEAD = ".has-head"
"""Marks a run that has had a closed-form head, so that every later one gets noise."""
KEPT = "kept"
"""The folder in a client's state for what follows the requests, and so can outlast a purge."""
