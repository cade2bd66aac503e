"""Arrays in JSON, exact and quick to read, and a checksum over the document that holds them.

The arrays of a plan or a snapshot index each other, and no person could edit them rightly. So a
reader checks that they are as they were written, in place of checking each index.
"""

import base64
import hashlib
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_STORED_TYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}
"""By NumPy's kind. They read the same on every machine."""

_QUICKEST = 1
"""Of zlib's levels. It removes the padding and the repeats, and the rest hardly compresses."""


def packed(array: NDArray[Any]) -> dict[str, Any]:
    """Return an array's type and shape, and its bytes compressed in base 64."""
    stored_type = _STORED_TYPES[array.dtype.kind]
    compressed = zlib.compress(array.astype(stored_type).tobytes(), _QUICKEST)
    text = base64.b64encode(compressed).decode()
    return {"type": stored_type, "shape": list(array.shape), "data": text}


def unpacked(entry: Mapping[str, Any]) -> NDArray[Any]:
    """Return the read-only array that was `packed`."""
    data = zlib.decompress(base64.b64decode(entry["data"]))
    return np.frombuffer(data, dtype=entry["type"]).reshape(entry["shape"])


def sealed(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return plain data with its checksum."""
    return {"checksum": _checksum(content), **content}


def is_intact(document: Mapping[str, Any]) -> bool:
    """Return whether a document is as it was `sealed`, but for its spacing and order of keys."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    try:
        return bool(document.get("checksum") == _checksum(content))
    except (TypeError, ValueError):  # it holds what JSON cannot
        return False


def _checksum(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
