"""The transfer library, on arrays that are never copied."""

import json
import os
import weakref
from typing import Any, Literal, Protocol, Self

from weft import _native
from weft._errors import InputError

# Apart from the ports that torchrun takes.
DEFAULT_PORT = 29600


class _HasDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class _HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


Array = _HasDLPack | _HasBuffer


def _meeting_place(address: str | None) -> tuple[str, int]:
    place = "address"
    if address is None:
        place = "MASTER_ADDR and MASTER_PORT"
        address = f"{os.environ.get('MASTER_ADDR') or '127.0.0.1'}:{os.environ.get('MASTER_PORT') or DEFAULT_PORT}"
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"{place}: cannot be {address!r}; give rank 0's host and a free port, as in 'node1:29600'")
    return host.strip("[]"), int(port)


class Request:
    """A transfer that has started. Leave its array alone until it is done."""

    def __init__(self, comm: "Comm", transfer: _native.Transfer) -> None:
        self._comm = comm
        self._transfer = transfer

    def done(self) -> bool:
        """Never blocks."""
        return self._comm._job.finish(self._transfer, False)

    def wait(self) -> int:
        """Returns how many bytes arrived, for a receive."""
        self._comm._job.finish(self._transfer, True)
        return self._transfer.received_bytes


class Comm:
    """One rank of a job, for one thread at a time. Making it waits for all the others.

    Arrays are contiguous, in the CPU's memory, and have the buffer protocol or DLPack. All ranks call the same
    collectives in the same order. Calls wait without the GIL; Ctrl-C ends them, and with them the job.
    """

    def __init__(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        transport: Literal["auto", "shm", "mpi", "net"] = "auto",
        *,
        address: str | None = None,
        peer_timeout: float = 60,
    ) -> None:
        """Without `rank` and `world_size`, they are those of mpirun, srun or torchrun.

        The ranks meet at `address`, "HOST:PORT" of rank 0; else where the launcher, or MASTER_ADDR and MASTER_PORT,
        say; else on this machine. A peer whose process shows no life for `peer_timeout` seconds is lost.
        """
        if (rank is None) != (world_size is None):
            raise InputError("rank and world_size: give both, or neither to take them from the launcher")
        if rank is not None and world_size is not None and not 0 <= rank < world_size <= 1 << 20:
            raise InputError(f"rank: cannot be {rank} if world_size is {world_size}; count from 0, up to a million")
        if not 0.1 <= peer_timeout <= 1e6:
            raise InputError(f"peer_timeout: cannot be {peer_timeout}; give seconds, from 0.1 to a million")
        host, port = _meeting_place(address)
        self._job = _native.Job(rank, world_size, host, port, address is not None, transport, peer_timeout)
        weakref.finalize(self, self._job.leave, False)

    @property
    def rank(self) -> int:
        return self._job.rank()

    @property
    def world_size(self) -> int:
        return self._job.size()

    def allocate(self, size: int) -> memoryview:
        """`size` zeroed bytes that ranks of this host reach in place. Wrap them with np.frombuffer or the like."""
        if not 0 < size < 1 << 48:
            raise InputError(f"size: cannot be {size}; give a number of bytes above 0")
        return memoryview(self._job.allocate(size))

    def send(self, array: Array, peer: int, tag: int = 0) -> None:
        """May wait for the receive. The sends and receives of one peer and tag match in order."""
        self.isend(array, peer, tag).wait()

    def recv(self, array: Array, peer: int, tag: int = 0) -> int:
        """Fills the array from its start, and returns how many bytes arrived."""
        return self.irecv(array, peer, tag).wait()

    def isend(self, array: Array, peer: int, tag: int = 0) -> Request:
        return Request(self, self._job.send(array, peer, tag))

    def irecv(self, array: Array, peer: int, tag: int = 0) -> Request:
        return Request(self, self._job.receive(array, peer, tag))

    def barrier(self) -> None:
        self._job.barrier()

    def broadcast(self, array: Array, root: int = 0) -> None:
        self._job.finish(self._job.broadcast(array, root), True)

    def all_reduce(self, array: Array) -> None:
        """Replaces the array by the sum over all ranks, which is made in float32 and in the ranks' order."""
        self._job.finish(self._job.all_reduce(array), True)

    def all_gather(self, array: Array, out: Array) -> None:
        """`out` gets every rank's array, one after another."""
        self._job.finish(self._job.all_gather(array, out), True)

    def reduce_scatter(self, array: Array, out: Array) -> None:
        """The array has an equal part for each rank. `out` gets the sum of this rank's parts."""
        self._job.finish(self._job.reduce_scatter(array, out), True)

    def all_to_all(self, array: Array, out: Array) -> None:
        """The array has an equal part for each rank. `out` gets this rank's parts, one after another."""
        self._job.finish(self._job.all_to_all(array, out), True)

    def stats(self) -> list[dict[str, Any]]:
        """Bytes, rates and latencies of each link that has carried anything."""
        links: list[dict[str, Any]] = json.loads(self._job.links())
        return links

    def close(self) -> None:
        """Waits for the transfers under way, and tells the peers that this rank has finished."""
        self._job.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._job.leave(True)
