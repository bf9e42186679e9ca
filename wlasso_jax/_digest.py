"""A fingerprint of arrays, to tell whether two runs or two processes have the same ones."""

import hashlib
from typing import Any

import numpy as np


def digest(*arrays: Any) -> str:
    total = hashlib.sha256()
    for array in map(np.ascontiguousarray, arrays):
        total.update(repr(array.shape).encode() + array.tobytes())
    return total.hexdigest()
