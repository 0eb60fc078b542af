"""Converts Python values to values that JSON can represent."""

from __future__ import annotations

import datetime
import math
from typing import Any


def plain(value: Any, strict: bool = False) -> Any:
    """A value with no form in JSON becomes its text, or raises TypeError if `strict`."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {str(plain(key, strict)): plain(item, strict) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item, strict) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if type(value).__module__.partition(".")[0] == "numpy" and hasattr(value, "dtype"):
        if value.dtype.kind == "M":
            value = value.astype("datetime64[us]")
        if type(listed := value.tolist()) is not type(value):
            return plain(listed, strict)
    if strict:
        raise TypeError(f"JSON has no {type(value).__name__}")
    return str(value)
