"""Copies PyTorch's pickled weights into safetensors in the cache, and tells the program the copy's folder."""

import fcntl
import hashlib
import json
import os
import pickle
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from weft._cache import draft_in, open_cache, publish
from weft._child import Problem, brief, missing, serve


def _convert(pickled: Path, target: Path) -> list[str]:
    """Returns the tensors' names."""
    try:
        import torch
        from safetensors.torch import save_file
    except ImportError:
        raise Problem(f"{pickled.name} {missing('torch safetensors numpy')}") from None
    if torch.__version__ < "2.6":  # It compares as a version.
        raise Problem(f"{pickled.name} cannot be loaded safely by PyTorch {torch.__version__}; install 2.6 or later")
    print(f"{pickled}: copying the weights into safetensors, once", file=sys.stderr)
    try:
        tensors = torch.load(pickled, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(pickled))
    except pickle.UnpicklingError:
        cause = "holds more than tensors or is damaged, so PyTorch's safe loader refuses it"
        raise Problem(f"{pickled.name} {cause}; fetch it again, or get the model as safetensors") from None
    except Exception as error:
        raise Problem(f"PyTorch cannot read {pickled.name} ({brief(error)}); fetch it again") from None
    if not isinstance(tensors, dict) or not all(isinstance(value, torch.Tensor) for value in tensors.values()):
        raise Problem(f"{pickled.name} is not a state dict of tensors; write it with save_pretrained")
    # Safetensors takes no two tensors that share memory, as tied ones do.
    seen, apart = set(), {}
    for name, tensor in tensors.items():
        memory = tensor.untyped_storage().data_ptr()
        apart[name] = (tensor.clone() if memory in seen else tensor).contiguous()
        seen.add(memory)
    save_file(apart, target)
    return list(apart)


def copy_folder(*files: str) -> Iterator[bytes]:
    try:
        stamps = [(os.path.realpath(file), os.path.getsize(file), os.stat(file).st_mtime_ns) for file in files]
        cache = open_cache("weights", life_days=30)
        entry = cache / hashlib.blake2b(repr(stamps).encode(), digest_size=12).hexdigest()
        with open(cache / ".lock", "w") as lock, draft_in(cache) as draft:
            # The ranks of a job all come here at once.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not entry.exists():
                shards = {f"{number}.safetensors": Path(file) for number, file in enumerate(files)}
                places = {name: shard for shard, file in shards.items() for name in _convert(file, draft / shard)}
                (draft / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
                publish(draft, entry)
        os.utime(entry)
    except Problem:
        raise
    except Exception as error:
        cure = "check that its files are there, and that the disk of ~/.cache or XDG_CACHE_HOME has room"
        raise Problem(f"cannot copy the weights into safetensors ({brief(error)}); {cure}") from None
    yield os.fsencode(entry)


if __name__ == "__main__":
    serve(copy_folder)
