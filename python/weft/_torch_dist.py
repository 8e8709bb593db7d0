"""Reads parts of a checkpoint of torch.distributed.checkpoint, in one process and without Megatron."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch.distributed.checkpoint import FileSystemReader, LoadPlan
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, TensorStorageMetadata
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from weft._errors import InputError

_METADATA = "torch.distributed.checkpoint.metadata"
_PLAIN = {
    (_METADATA, "Metadata"),
    (_METADATA, "MetadataIndex"),
    (_METADATA, "TensorStorageMetadata"),
    (_METADATA, "ChunkStorageMetadata"),
    ("torch.distributed.checkpoint.filesystem", "_StorageInfo"),
    ("torch", "Size"),
    ("argparse", "Namespace"),
    ("collections", "OrderedDict"),
    ("builtins", "set"),
    ("__builtin__", "set"),
}


class _Inert:
    """Stands for any other class or function, and only keeps its state."""

    def __init__(self, *arguments: object, **keywords: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def append(self, item: object) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    """Imports and runs nothing that the file names, so Megatron's classes need not be installed."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        # Megatron has had a subclass.
        if name == "MCoreMetadata":
            module, name = _METADATA, "Metadata"
        return super().find_class(module, name) if (module, name) in _PLAIN else _Inert


class TorchDist:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._reading(".metadata"), open(folder / ".metadata", "rb") as file:
            self._metadata = _Unpickler(file).load()
            entries = self._metadata.state_dict_metadata.items()
            self.tensors = {key: entry for key, entry in entries if isinstance(entry, TensorStorageMetadata)}
            self._reader = FileSystemReader(folder)
            self._reader.set_up_storage_reader(self._metadata, True)

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(f"{self.folder}: cannot read {what} ({error!r}); copy the checkpoint again") from error

    def arguments(self) -> dict[str, Any]:
        """Megatron's, or none. They are in common.pt, or in newer checkpoints among the tensors."""
        with self._reading("Megatron's arguments"):
            places = [place for at, place in self._metadata.storage_data.items() if at.fqn.startswith("common_state/")]
            if places:
                with open(self.folder / places[0].relative_path, "rb") as file:
                    file.seek(places[0].offset)
                    data = file.read(places[0].length)
            elif (self.folder / "common.pt").exists():
                data = (self.folder / "common.pt").read_bytes()
            else:
                return {}
            module = SimpleNamespace(__name__="inert", Unpickler=_Unpickler, load=lambda f, **_: _Unpickler(f).load())
            common = torch.load(io.BytesIO(data), "cpu", module, weights_only=False)
            arguments = (common[0] if isinstance(common, list) else common).get("args")
            return dict(getattr(arguments, "__dict__", {}))

    def shape(self, key: str) -> list[int]:
        if key not in self.tensors:
            raise InputError(f"{self.folder}: has no tensor {key}; give a checkpoint of Megatron's GPT or its hybrid")
        return list(self.tensors[key].size)

    def read(self, key: str, index: int | None = None) -> torch.Tensor:
        """The whole tensor, or one index of its first dimension, however the ranks had split it."""
        shape = self.shape(key)
        offsets = [0] * len(shape)
        if index is not None:
            offsets[0], shape[0] = index, 1
        with self._reading(key):
            entry = self.tensors[key]
            whole = torch.empty(shape, dtype=entry.properties.state[0])
            wanted = ChunkStorageMetadata(torch.Size(offsets), torch.Size(shape))
            items = create_read_items_for_chunk_list(key, entry, [wanted])
            if sum(item.lengths.numel() for item in items) != whole.numel():
                raise ValueError("its parts do not make up the tensor")

            def part(item: Any) -> torch.Tensor:
                places = zip(item.dest_offsets, item.lengths, strict=True)
                return whole[tuple(slice(start, start + length) for start, length in places)]

            planner = SimpleNamespace(resolve_tensor=part, commit_tensor=lambda item, tensor: None)
            self._reader.read_data(LoadPlan(items), planner).wait()
        return whole if index is None else whole[0]
