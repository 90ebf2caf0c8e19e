"""Hashes of content. Splits, subsamples and seeds come from these, never from row order."""

import hashlib
import json


def digest(*parts: object) -> str:
    """The SHA-256, in hex, of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def unit_interval(*parts: object) -> float:
    """A number in [0, 1) that depends on `parts` alone, and is uniform over them."""
    return int(digest(*parts)[:13], 16) / 16**13
