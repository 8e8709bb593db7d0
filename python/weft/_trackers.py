"""Follows a run's metrics.jsonl and sends it to a tracker. src/weft/train/log/trackers.h starts it.

The program writes how the run ended to stdin, and waits for this process. If it is killed, stdin just ends.
"""

import fcntl
import importlib
import importlib.util
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from weft._child import Problem, brief, missing, serve
from weft._tracker_clients import CLIENTS, SETTINGS, Client, Row, Run

POLL_S = 1
LINES_AT_ONCE = 500
LONGEST_PAUSE_S = 300
# Once the run has ended, a tracker may be silent for so long.
PATIENCE_S = 30


class Log:
    """Each attempt at a run replaces the file, with the lines up to its checkpoint."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file: BinaryIO | None = None
        self.is_last = False
        self.reopen()
        # What lies there now may run past the checkpoint, and the resume may yet be refused.
        self.has_begun = False

    def reopen(self) -> None:
        if self.is_last:
            return
        with suppress(FileNotFoundError):
            if self.file is None or not os.path.samestat(os.fstat(self.file.fileno()), self.path.stat()):
                self.file = self.path.open("rb")
                self.has_begun = True

    def settle(self) -> None:
        """Any later file is another job's, which may not want it sent."""
        self.reopen()
        self.is_last = True

    def rewind(self) -> None:
        if self.file:
            self.file.seek(0)

    def next_rows(self) -> list[Row]:
        self.reopen()
        file = self.file
        assert file
        lines = list(islice(file, LINES_AT_ONCE))
        if lines and not lines[-1].endswith(b"\n"):
            file.seek(-len(lines.pop()), os.SEEK_CUR)
        return [
            (record.pop("step"), {key: value for key, value in record.items() if type(value) in (int, float)})
            for record in map(json.loads, lines)
        ]


class Follower:
    def __init__(self, tracker: str, run: Run) -> None:
        self.tracker, self.run = tracker, run
        self.log = Log(run.out / "metrics.jsonl")
        self.ended = threading.Event()
        self.outcome = "FAILED"
        self.last_progress = time.monotonic()
        # The client gets a log of its own, no input, and none of the program's pipes to keep open.
        self.program, self.terminal = os.dup(0), os.dup(2)
        with open(run.link.with_suffix(".log"), "ab") as log, open(os.devnull, "rb") as nothing:
            for file, stream in ((nothing, 0), (log, 1), (log, 2)):
                os.dup2(file.fileno(), stream)

    def warn(self, message: str) -> None:
        with suppress(OSError):
            os.write(self.terminal, f"warning: --report-to {self.tracker}: {message}\n".encode(errors="replace"))

    def give_up(self, cause: str) -> None:
        self.warn(f"{cause}; metrics.jsonl has all steps, and the same command with --resume sends those it lacks")

    def await_end(self) -> None:
        # It is reset if the program died before it had read this process's answer.
        with suppress(OSError):
            self.outcome = os.read(self.program, 100).decode() or "FAILED"
        with suppress(OSError):
            self.log.settle()
        self.last_progress = time.monotonic()
        self.ended.set()

    def end_if_silent(self) -> None:
        self.ended.wait()
        while (left := self.last_progress + PATIENCE_S - time.monotonic()) > 0:
            time.sleep(left)
        self.give_up(f"no answer for {PATIENCE_S} s")
        os._exit(0)

    def send(self, client: Client) -> None:
        """Until the run has ended."""
        self.log.rewind()
        # After a lost rank, steps come again.
        sent: dict[str, int] = {}
        while True:
            is_last = self.ended.is_set()
            self.last_progress = time.monotonic()
            if rows := self.log.next_rows():
                fresh = [(step, {key: row[key] for key in row if step > sent.get(key, -1)}) for step, row in rows]
                client.log([(step, row) for step, row in fresh if row])
                sent |= {key: step for step, row in fresh for key in row}
            elif is_last:
                return client.end(self.outcome)
            if len(rows) < LINES_AT_ONCE:
                self.ended.wait(POLL_S)

    def follow(self) -> None:
        threading.Thread(target=self.await_end, daemon=True).start()
        while True:
            is_last = self.ended.wait(POLL_S)
            self.log.reopen()
            # A branch writes its origin's log, and cuts it back, before it has a run.json.
            if self.log.has_begun and (self.run.out / "run.json").exists():
                break
            if is_last:
                return
        importlib.import_module(self.tracker)
        self.last_progress = time.monotonic()
        threading.Thread(target=self.end_if_silent, daemon=True).start()
        with open(self.run.link.with_suffix(".lock"), "w") as lock:
            # The follower of a job that was killed may still be sending.
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            self.persist()

    def persist(self) -> None:
        pause_s = 0
        while True:
            is_last = self.ended.is_set()
            try:
                # A request that failed may have arrived, so a new client asks what the tracker has.
                return self.send(CLIENTS[self.tracker](self.run))
            except Exception as error:
                if is_last:
                    return self.give_up(brief(error))
                if pause_s == 0:
                    self.warn(f"{brief(error)}; training goes on, and the steps are sent once it works again")
            pause_s = min(2 * pause_s + 2, LONGEST_PAUSE_S)
            self.ended.wait(pause_s)


def report(tracker: str, out: str, project: str, name: str, start: str) -> Iterator[bytes]:
    if importlib.util.find_spec(tracker) is None:
        raise missing(tracker)
    # A batch system sends these to all of a job's processes. The program then saves, and ends this one in order.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    os.environ.update(SETTINGS | os.environ)
    folder = Path(os.path.abspath(out))
    run = Run(folder, project, name or folder.name, folder / "trackers" / f"{tracker}.json")
    try:
        run.link.parent.mkdir(exist_ok=True)
        if start == "new":
            run.link.unlink(missing_ok=True)
        follower = Follower(tracker, run)
    except OSError as error:
        raise Problem(f"{brief(error)}; name another --out") from None
    yield b"\n"
    try:
        follower.follow()
    except Exception as error:
        follower.give_up(brief(error))
    # A client's own handlers at exit might wait for its server.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    serve(report, outlives_program=True)
