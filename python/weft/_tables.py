"""Gives the program the rows of a Parquet or Arrow file as JSONL."""

import json
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from weft._child import Problem, brief, missing, serve
from weft._json import record_line

# Rows may be whole books.
ROWS_AT_ONCE = 256

Decoder = Callable[[Any], Any]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _decoder(kind: Any) -> Decoder | None:
    """Parses the parts of such a value that are stored as JSON, as `datasets` stores objects whose keys differ."""
    from pyarrow import types

    if getattr(kind, "extension_name", "") == "arrow.json":
        return lambda text: text and _parsed(text)
    if types.is_struct(kind):
        parts = {field.name: part for field in kind if (part := _decoder(field.type))}
        if parts:
            return lambda value: value and value | {name: part(value[name]) for name, part in parts.items()}
    elif kind.num_fields == 1 and not types.is_map(kind) and (item := _decoder(kind.field(0).type)):
        return lambda items: items and [item(value) for value in items]
    return None


def _batches(file: BinaryIO, form: str) -> Iterator[Any]:
    from pyarrow import ipc, parquet

    if form == "Parquet":
        yield from parquet.ParquetFile(file).iter_batches(ROWS_AT_ONCE, use_threads=False)
        return
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    reader = ipc.open_stream(file) if is_stream else ipc.open_file(file)
    for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
        yield from (batch.slice(start, ROWS_AT_ONCE) for start in range(0, batch.num_rows, ROWS_AT_ONCE))


def _values(column: Any) -> list[Any]:
    from pyarrow import types

    # Python's own types lack nanoseconds.
    if types.is_temporal(column.type):
        column = column.cast("string")
    decode = _decoder(column.type)
    return list(map(decode, column.to_pylist()) if decode else column.to_pylist())


def lines(path: str, form: str) -> Iterator[bytes]:
    try:
        # Given a name, pyarrow might take it for a URL.
        with open(path, "rb") as file:
            for batch in _batches(file, form):
                names, rows = batch.schema.names, zip(*map(_values, batch.columns), strict=True)
                yield b"".join(record_line(dict(zip(names, row, strict=True))) for row in rows)
    except ImportError:
        raise missing("pyarrow") from None
    except Exception as error:
        raise Problem(f"pyarrow cannot read it as {form} ({brief(error)}); fetch or write it again") from None


if __name__ == "__main__":
    serve(lines)
