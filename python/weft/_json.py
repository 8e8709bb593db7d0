import json
import math
import os
from collections.abc import Mapping
from typing import Any

from weft._errors import InputError


def _simplify(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError


def plain(value: object, place: str) -> Any:
    """The value in JSON's types. Paths and NumPy's numbers count as what they stand for."""
    try:
        return json.loads(json.dumps(value, default=_simplify, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError):
        raise InputError(f"{place}: cannot be {value!r:.80}; give finite numbers, UTF-8 text or paths") from None


def _nearest(value: Any) -> object:
    """What comes nearest to the value in JSON."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): _nearest(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_nearest(item) for item in value]
    if isinstance(value, bytes):
        # Older writers store text as bare bytes.
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"bytes": len(value)}
    return _nearest(value.tolist()) if hasattr(value, "tolist") else str(value)


def record_line(record: Mapping[str, Any]) -> bytes:
    """A line of JSONL. No value is refused, since most columns are never read."""
    return json.dumps(_nearest(record), ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
