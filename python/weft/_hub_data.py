"""Brings a data set of the hub into the cache of `datasets`, and tells the program each split's files."""

import json
import re
from collections.abc import Iterator

from weft._child import Problem, brief, missing, serve

NAME = re.compile(r"(?P<repository>[^/]+/[^/@:]+)(/(?P<subset>[^/@:]+))?(@(?P<revision>[^:]+))?(:(?P<split>.+))?")


def split_files(name: str) -> Iterator[bytes]:
    parts = NAME.fullmatch(name)
    if not parts:
        raise Problem("a data set of the hub is written ORG/NAME[/SUBSET][@REVISION][:SPLIT]")
    try:
        import datasets
    except ImportError:
        raise Problem(f"a data set of the hub {missing('datasets')}") from None
    # These would ask other hosts than the hub, with the name of what may be a private data set.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.config.USE_PARQUET_EXPORT = False
    try:
        loaded = datasets.load_dataset(
            parts["repository"], parts["subset"], revision=parts["revision"], keep_in_memory=False
        )
    except Exception as error:
        cure = "check the name, which is ORG/NAME[/SUBSET][@REVISION][:SPLIT], and for a private one set HF_TOKEN"
        raise Problem(f"the hub does not give it either ({brief(error)}); {cure}") from None
    splits = {str(split): [file["filename"] for file in rows.cache_files] for split, rows in loaded.items()}
    if parts["split"] and parts["split"] not in splits:
        raise Problem(f"the hub's data set has no split {parts['split']}; choose one of {', '.join(splits)}")
    yield json.dumps({"splits": splits, "chosen": parts["split"] or ""}).encode()


if __name__ == "__main__":
    serve(split_files)
