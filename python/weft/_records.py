"""Turns the records that a caller holds in memory into files for the program."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from weft._cache import draft_in, open_cache, publish
from weft._errors import Error, InputError
from weft._json import record_line


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _write(records: Any, file: Path, place: str) -> None:
    if hasattr(records, "iterrows"):
        records = records.to_dict("records")
    if _is_path(records) or not isinstance(records, Iterable):
        raise InputError(f"{place}: cannot be {records!r:.80}; give paths, a datasets.Dataset or a list of dicts")
    with file.open("wb") as lines:
        for number, record in enumerate(records, 1):
            if not isinstance(record, Mapping):
                raise InputError(f"{place}: record {number} is {record!r:.80}; make each a dict, as in {{'text': ...}}")
            lines.write(record_line(record))


def _store(data: Any, place: str) -> Path:
    """The path follows from the content, so that a resume sees that its validation data is the same."""
    has_splits = isinstance(data, Mapping)
    cache = open_cache("records", life_days=7)
    with draft_in(cache) as draft:
        content = hashlib.blake2b(digest_size=12)
        for split, records in data.items() if has_splits else [("records", data)]:
            if not re.fullmatch(r"\w[\w.-]*", str(split)):
                raise InputError(f"{place}: a split cannot be named {split!r:.80}; name it as in train or validation")
            file = draft / f"{split}.jsonl"
            _write(records, file, f"{place}[{split!r}]" if has_splits else place)
            with file.open("rb") as lines:
                content.update(file.name.encode() + hashlib.file_digest(lines, "blake2b").digest())
        entry = cache / content.hexdigest()
        publish(draft, entry)
    return entry if has_splits else entry / "records.jsonl"


def as_paths(data: Any, place: str) -> Any:
    """`data` is a path, records, a mapping of splits to records, or a list of those."""
    if _is_path(data) or not isinstance(data, Iterable):
        return data
    if not hasattr(data, "__len__"):
        data = list(data)
    is_list = isinstance(data, Sequence) or hasattr(data, "tolist")
    # A DatasetDict is a mapping too, but no record.
    if is_list and (len(data) == 0 or not isinstance(data[0], Mapping) or hasattr(data[0], "column_names")):
        return [as_paths(part, place) for part in data]
    try:
        return _store(data, place)
    except OSError as error:
        raise Error(f"{place}: cannot write the records ({error}); set XDG_CACHE_HOME to a folder with room") from error
