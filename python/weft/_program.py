"""Runs a command of the packaged program. src/cli/python_call.h describes the other end.

Ranks are forked, which is safe only in a process without other threads. Apart, the program also cannot take Python down
with it, and keeps its own memory plan and signal handlers.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from weft._errors import Error, InputError
from weft._rewards import Server

PROGRAM = str(Path(__file__).parent / "bin" / "weft")

Callback = Callable[[dict[str, Any]], object]
Reward = Callable[..., Any]


def environment() -> dict[str, str]:
    return {"WEFT_PYTHON": sys.executable, **os.environ}


class _Call:
    def __init__(self, request: Path, callbacks: Mapping[str, Callback], rewards: socket.socket | None) -> None:
        self.callbacks = callbacks
        self.result = bytearray()
        self.message = ""
        self.raised: BaseException | None = None
        # In a process group of its own it gets Ctrl-C from here only, and so just once.
        self.process = subprocess.Popen(
            [PROGRAM, "--python", request],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment() | ({"WEFT_REWARD_SOCKET": str(rewards.fileno())} if rewards else {}),
            pass_fds=[rewards.fileno()] if rewards else [],
            process_group=0,
        )
        assert self.process.stdin and self.process.stdout
        self.answers, self.lines = self.process.stdin, self.process.stdout

    def attend(self) -> None:
        """Returns once the program has ended, whatever is raised meanwhile."""
        while self.process.returncode is None:
            try:
                for line in self.lines:
                    self.hear(line)
                self.process.wait()
            except BaseException as interruption:
                self.raised = interruption
                self.process.send_signal(signal.SIGINT)
                self.answers.close()
        self.answers.close()
        self.lines.close()

    def hear(self, line: bytes) -> None:
        if not line.startswith(b"@"):
            self.result += line
            return
        event, _, content = line[1:].decode().partition(" ")
        if event == "error":
            self.message = self.message or json.loads(content)
        elif not self.answers.closed:
            self.call_back(event, json.loads(content))

    def call_back(self, event: str, metrics: dict[str, Any]) -> None:
        try:
            self.callbacks[event](metrics)
        except Exception as error:
            self.raised = None if isinstance(error, StopIteration) else error
            self.answers.close()
            return
        try:
            os.write(self.answers.fileno(), b"\n")
        except BrokenPipeError:
            self.answers.close()


@contextmanager
def _serving(rewards: Mapping[str, Reward]) -> Iterator[socket.socket | None]:
    """From a thread, so that a reward that hangs holds up neither the run's end nor Ctrl-C."""
    if not rewards:
        yield None
        return
    ours, theirs = socket.socketpair()

    def serve() -> None:
        with suppress(OSError), ours, ours.makefile("rb") as requests, ours.makefile("wb") as replies:
            Server(rewards, requests, replies).serve()

    threading.Thread(target=serve, daemon=True).start()
    with theirs:
        yield theirs


def run(
    request: dict[str, Any], folder: Path, callbacks: Mapping[str, Callback], rewards: Mapping[str, Reward]
) -> dict[str, Any]:
    """Returns what the command prints under --json. `folder` is for temporary files."""
    path = folder / "request.json"
    path.write_text(json.dumps(request | {"events": list(callbacks)}))
    with _serving(rewards) as reward_socket:
        call = _Call(path, callbacks, reward_socket)
        call.attend()
    status = call.process.returncode
    if status == 0:
        failure = None
    elif status < 0:
        failure = Error(f"weft {request['command']} died of signal {-status} ({signal.strsignal(-status)})")
    else:
        message = call.message or f"weft {request['command']} exited with status {status}; stderr says why"
        failure = InputError(message) if status == 2 and call.message else Error(message)
    if call.raised is not None:
        if failure and call.message:
            call.raised.add_note(f"Weft then failed: {failure}")
        raise call.raised
    if failure:
        raise failure
    result: dict[str, Any] = json.loads(call.result or "{}")
    return result
