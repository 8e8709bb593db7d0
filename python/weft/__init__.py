"""Weft trains language models. docs/python.md is the guide to this package."""

from weft._comm import Comm, Request
from weft._commands import evaluate, generate, plan, shard, train
from weft._errors import Error, InputError, PeerError
from weft._megatron import import_megatron
from weft._model import Model, Tensor
from weft._options import __version__

__all__ = [
    "Comm",
    "Error",
    "InputError",
    "Model",
    "PeerError",
    "Request",
    "Tensor",
    "__version__",
    "evaluate",
    "generate",
    "import_megatron",
    "plan",
    "shard",
    "train",
]
