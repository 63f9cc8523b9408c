"""Seeds and cache keys, both derived from what they stand for and from nothing else."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    """Return 16 hex digits that change whenever one of the JSON-like `parts` does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """Return a 63-bit seed for one use, as in (seed, stage, request, replicate, round, client)."""
    return int(fingerprint(*parts), 16) >> 1
