"""Seeds and cache keys, derived by hashing so that they are the same in every process."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    """Return a hash of the JSON-serialisable `parts`, as 16 hex digits."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """Return a seed that depends on `parts` and on nothing else.

    Give each use of random numbers its own parts, as in `derive_seed(seed, "noise", round,
    client)`. A result then does not depend on the order in which clients train.

    Args:
        *parts: JSON-serialisable values that name the use. Their order matters.

    Returns:
        A non-negative integer of at most 63 bits.

    Raises:
        TypeError: A part is not JSON-serialisable.
    """
    return int(fingerprint(*parts), 16) >> 1
