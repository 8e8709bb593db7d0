"""Turns an exported folder into GGUF, through llama.cpp's gguf package. See src/weft/train/state/export_gguf.h."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weft._child import Problem, brief, missing, serve


def convert(draft: str, stage: str) -> Iterator[bytes]:
    """The stage "check" needs no weights yet. Yields after each tensor, so that the program can stop it."""
    try:
        import gguf
    except ImportError:
        raise missing("gguf") from None
    from weft._gguf_model import Model
    from weft._gguf_tokenizer import add_tokenizer

    folder = Path(draft)
    job: dict[str, Any] = json.loads((folder / "job.json").read_bytes())
    model = Model(job)
    writer = gguf.GGUFWriter(folder / "model.gguf", model.architecture)
    # The program knows its own files by this key.
    writer.add_uint64("weft.step", job["step"])
    model.add_settings(writer)
    add_tokenizer(writer, folder / "tokenizer", job)
    if stage == "check":
        yield model.warning().encode()
        return
    try:
        for _ in model.write(writer, folder / "model"):
            yield b"."
    except OSError as error:
        raise Problem(f"cannot be written: {brief(error)}; make room for it and for a copy of the model") from None


if __name__ == "__main__":
    serve(convert)
