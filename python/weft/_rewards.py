"""Calls GRPO's reward functions for the program. src/weft/train/grpo/rewards.h is the other end.

The program has a copy of this file, which it runs with any Python 3, so it imports nothing of the package.
"""

from __future__ import annotations

import inspect
import json
import math
import os
import runpy
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from typing import IO, Any


class Unusable(Exception):
    """Its text says all."""


class Server:
    """Answers each line of JSON with one. A request without `arguments` only loads its function."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]], requests: IO[bytes], replies: IO[bytes]) -> None:
        self.functions = dict(functions)
        self.files: dict[str, dict[str, Any]] = {}
        self.requests, self.replies = requests, replies
        self.lock = threading.Lock()
        self.loop: Any = None

    def serve(self) -> None:
        for line in self.requests:
            request = json.loads(line)
            # The function keeps this thread, since only a main thread can set alarms.
            timer = threading.Timer(request["seconds"], self.report_hang, (request, threading.get_ident()))
            timer.daemon = True
            timer.start()
            try:
                reply = self.answer(request)
            except Unusable as problem:
                reply = {"error": str(problem)}
            except BaseException as error:
                reply = {"error": "raised an exception:\n" + traceback.format_exc().rstrip()}
                if isinstance(error, TypeError) and "string indices" in str(error):
                    reply["error"] += '\nEach completion is a string, for chats too; drop the [0]["content"] after it'
            timer.cancel()
            self.send(request, reply)

    def send(self, request: dict[str, Any], reply: dict[str, Any]) -> None:
        with self.lock:
            self.replies.write(json.dumps({"id": request["id"], **reply}).encode() + b"\n")
            self.replies.flush()

    def report_hang(self, request: dict[str, Any], thread: int) -> None:
        stack = "".join(traceback.format_stack(sys._current_frames()[thread])).rstrip()
        self.send(request, {"error": f"took more than the {request['seconds']:g} s of --reward-timeout, at:\n{stack}"})

    def load(self, address: str) -> Callable[..., Any]:
        if address not in self.functions:
            path, _, name = address.rpartition(":")
            if path not in self.files:
                sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
                self.files[path] = runpy.run_path(path)
            if not callable(self.files[path].get(name)):
                names = [key for key, value in self.files[path].items() if inspect.isfunction(value)]
                raise Unusable(f"has no function {name}, only [{', '.join(names)}]; name one of those")
            self.functions[address] = self.files[path][name]
        return self.functions[address]

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        function = self.load(request["function"])
        if "arguments" not in request:
            return {}
        arguments = request["arguments"]
        wanted = inspect.signature(function).parameters
        takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in wanted.values())
        returned = function(**{name: value for name, value in arguments.items() if takes_all or name in wanted})
        if inspect.iscoroutine(returned):
            import asyncio

            # Clients that the function keeps are bound to one loop.
            self.loop = self.loop or asyncio.new_event_loop()
            returned = self.loop.run_until_complete(returned)
        count = len(arguments["completions"])
        if isinstance(returned, (str, dict)) or not hasattr(returned, "__iter__"):
            raise Unusable(f"returned a {type(returned).__name__}; return a list with a number for each completion")
        rewards = [math.nan if value is None else float(value) for value in returned]
        if len(rewards) != count:
            raise Unusable(f"returned {len(rewards)} rewards for {count} completions; return one for each")
        if any(map(math.isinf, rewards)):
            raise Unusable("returned an infinite reward; return None to leave a completion out")
        return {"rewards": [None if math.isnan(reward) else reward for reward in rewards]}


def main() -> None:
    # The program decides what a signal means, and finishes its step first.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    sys.dont_write_bytecode = True
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies:
        # A reward may print, or start programs that read.
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        Server({}, requests, replies).serve()


if __name__ == "__main__":
    main()
