import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import weft

LARGE = 300_000


def on_ranks(ranks: int, body: Callable[[weft.Comm], None], transport: Any = "auto") -> None:
    def live(rank: int) -> None:
        body(weft.Comm(rank, ranks, transport))

    processes = [multiprocessing.get_context("fork").Process(target=live, args=(rank,)) for rank in range(ranks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * ranks


class OnlyDLPack:
    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self) -> Any:
        return self.array.__dlpack__()


def own_numbers(rank: int, count: int) -> Any:
    return np.random.default_rng(rank).standard_normal((3, count), np.float32)


@pytest.mark.parametrize("transport", ["shm", "net"])
@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
def test_collectives_give_numpys_results_in_the_callers_arrays(transport: str, wrap: Any) -> None:
    def body(comm: weft.Comm) -> None:
        for count in (0, 1, LARGE):
            every = np.stack([own_numbers(rank, count) for rank in range(3)])
            own, total = every[comm.rank], every[0] + every[1] + every[2]
            for call, wanted in [
                (comm.all_gather, every),
                (comm.reduce_scatter, total[comm.rank]),
                (comm.all_to_all, every[:, comm.rank]),
            ]:
                out = np.zeros(wanted.shape, np.float32)
                call(wrap(own), wrap(out))
                np.testing.assert_array_equal(out, wanted)
            summed, told, halves = own.copy(), own.copy(), own.astype(np.float16)
            comm.all_reduce(wrap(summed))
            comm.broadcast(wrap(told), root=2)
            comm.all_reduce(wrap(halves))
            np.testing.assert_array_equal(summed, total)
            np.testing.assert_array_equal(told, every[2])
            np.testing.assert_array_equal(halves, every.astype(np.float16).sum(0, np.float32).astype(np.float16))
        comm.barrier()
        assert [link["route"] for link in comm.stats()] == [transport] * 2
        comm.close()

    on_ranks(3, body, transport)


def test_messages_match_by_tag_and_keep_their_arrays() -> None:
    def body(comm: weft.Comm) -> None:
        with comm:
            peer = 1 - comm.rank
            registered = np.frombuffer(comm.allocate(12 * LARGE), np.float32)
            # Nothing here holds the request or its array.
            comm.isend(own_numbers(comm.rank, LARGE), peer, tag=2**32 - 1)
            comm.send(b"short", peer)
            room = bytearray(9)
            assert comm.recv(room, peer) == 5 and room == b"short\0\0\0\0"
            request = comm.irecv(registered, peer, tag=2**32 - 1)
            while not request.done():
                time.sleep(0.001)
            assert request.wait() == registered.nbytes
            assert comm.stats()[0]["received_bytes"] >= registered.nbytes + 5
        del comm, request
        np.testing.assert_array_equal(registered, own_numbers(peer, LARGE).ravel())

    on_ranks(2, body)


def test_a_wait_lets_other_threads_run_but_not_use_the_comm() -> None:
    def body(comm: weft.Comm) -> None:
        with comm:
            if comm.rank == 1:
                while not os.path.exists("thread-ran"):
                    time.sleep(0.01)
                return comm.send(b"x", 0)
            request = comm.irecv(bytearray(1), 1)

            def meanwhile() -> None:
                time.sleep(0.2)
                try:
                    while True:
                        comm.stats()
                        time.sleep(0.05)
                except weft.Error as error:
                    with open("thread-ran", "w") as file:
                        file.write(str(error))

            thread = threading.Thread(target=meanwhile)
            thread.start()
            assert request.wait() == 1
            thread.join()

    on_ranks(2, body)
    with open("thread-ran") as file:
        assert "another thread" in file.read()


def press_ctrl_c_soon() -> None:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)


@pytest.mark.parametrize("transport", ["shm", "net"])
def test_ctrl_c_ends_a_wait_and_the_peer_hears_of_it(transport: str) -> None:
    def body(comm: weft.Comm) -> None:
        if comm.rank == 0:
            press_ctrl_c_soon()
        with pytest.raises(weft.PeerError if comm.rank else KeyboardInterrupt):
            comm.recv(bytearray(1), 1 - comm.rank)
        with pytest.raises(weft.PeerError, match="rank 0"):
            comm.barrier()

    on_ranks(2, body, transport)


@pytest.mark.parametrize("rank", [0, 1])
def test_ctrl_c_ends_the_wait_for_absent_ranks_and_frees_the_port(rank: int) -> None:
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c_soon()
        weft.Comm(rank, 2)
    on_ranks(2, weft.Comm.close)


def test_an_exception_on_one_rank_raises_on_the_other() -> None:
    def body(comm: weft.Comm) -> None:
        with pytest.raises(weft.PeerError if comm.rank else ZeroDivisionError), comm:
            comm.irecv(bytearray(1), 1 - comm.rank)
            comm.recv(bytearray(1 // comm.rank), 0)

    on_ranks(2, body)


@pytest.mark.parametrize("call", ["all_reduce", "broadcast", "all_to_all"])
@pytest.mark.parametrize("counts", [(2, 4), (4, 2), (LARGE, 2 * LARGE), (2, LARGE)])
def test_ranks_that_disagree_on_a_size_get_an_error(call: str, counts: tuple[int, int]) -> None:
    def body(comm: weft.Comm) -> None:
        arrays = np.ones((2 if call == "all_to_all" else 1, counts[comm.rank]), np.float32)
        with pytest.raises(weft.Error), comm:
            getattr(comm, call)(*arrays)
            comm.barrier()

    on_ranks(2, body)


@pytest.mark.parametrize("call", ["broadcast", "all_gather", "all_to_all"])
def test_ranks_that_disagree_on_a_type_of_one_width_are_told_both(call: str) -> None:
    def body(comm: weft.Comm) -> None:
        lengths = {"broadcast": [2], "all_gather": [2, 4], "all_to_all": [2, 2]}[call]
        arrays = [np.ones(length, ["float32", "int32"][comm.rank]) for length in lengths]
        with pytest.raises(weft.Error, match=r"rank 0 has started .* f32.*, but rank 1 .* i32"), comm:
            getattr(comm, call)(*arrays)

    on_ranks(2, body)


def test_wrong_arguments_are_refused_and_leave_the_job_whole() -> None:
    def body(comm: weft.Comm) -> None:
        peer, square = 1 - comm.rank, np.ones((2, 2), np.float32)
        mistakes: list[tuple[str, Any, Any]] = [
            ("not contiguous", comm.send, (square.T, peer)),
            ("not contiguous", comm.send, (OnlyDLPack(square[:, 0]), peer)),
            ("read-only", comm.recv, (b"bytes", peer)),
            ("is a list", comm.send, ([1], peer)),
            ("Python objects", comm.recv, (np.array([None]), peer)),
            ("peer: cannot be", comm.send, (square, comm.rank)),
            ("tag: cannot be", comm.send, (square, peer, -1)),
            ("root: cannot be", comm.broadcast, (square, 2)),
            ("holds float64", comm.all_reduce, (np.ones(2),)),
            ("give it 8", comm.all_gather, (square, np.ones(7, np.float32))),
            ("same type", comm.all_gather, (square, np.ones(8, np.int32))),
            ("equal parts", comm.all_to_all, (b"odd", bytearray(3))),
            ("overlap", comm.all_to_all, (square, square)),
        ]
        for cause, call, arguments in mistakes:
            with pytest.raises(weft.InputError, match=cause):
                call(*arguments)
        comm.all_reduce(square)
        assert square.tolist() == [[2, 2], [2, 2]]
        comm.close()

    on_ranks(2, body)
    arguments: Any
    for cause, arguments in {"give both": [0], "count from 0": [2, 2], "transport: cannot be": [0, 1, "tcp"]}.items():
        with pytest.raises(weft.InputError, match=cause):
            weft.Comm(*arguments)


def test_ranks_that_disagree_over_mpi_are_told_both_sides() -> None:
    script = "import weft; comm = weft.Comm(transport='mpi'); comm.broadcast(bytearray(8), root=comm.rank)"
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    done = subprocess.run([*launch, sys.executable, "-B", "-c", script], capture_output=True, text=True, timeout=100)
    assert done.returncode != 0
    assert "broadcast of 8 bytes from rank 0, but rank 1 a broadcast of 8 bytes from rank 1" in done.stderr


def test_it_joins_the_job_of_mpirun() -> None:
    script = """if True:
        import array, weft
        comm, numbers = weft.Comm(transport="mpi"), array.array("f", [1.5])
        comm.all_reduce(numbers)
        assert (comm.world_size, numbers[0], comm.stats()[0]["route"]) == (2, 3, "mpi")"""
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    assert subprocess.run([*launch, sys.executable, "-B", "-c", script], timeout=100).returncode == 0
