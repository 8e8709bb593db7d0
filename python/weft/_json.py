import json
import os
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
