"""What the modules share that the program starts. src/weft/base/python_module.h is the other end."""

import os
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterable


class Problem(Exception):
    """Says "cause; cure". The program refuses with it."""


def brief(error: BaseException) -> str:
    """A library's message, fit for one line of a terminal."""
    text = " ".join(str(error).split()) or type(error).__name__
    return "".join(letter if letter.isprintable() else "?" for letter in text[:500])


def missing(package: str) -> Problem:
    return Problem(f"needs {package}; run `{sys.executable} -m pip install {package}`")


def _end_with_program() -> None:
    """Or a download would go on after Ctrl-C."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    os._exit(1)


def serve(work: Callable[..., Iterable[bytes]], outlives_program: bool = False) -> None:
    """Calls it with the command's arguments, and hands the program what it yields."""
    # The program decides what Ctrl-C means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not outlives_program:
        threading.Thread(target=_end_with_program, daemon=True).start()
    with open(os.dup(1), "wb") as out:
        # Libraries print.
        os.dup2(2, 1)
        try:
            try:
                for block in work(*sys.argv[1:]):
                    out.write(block)
                    out.flush()
            except Problem as problem:
                out.write(b"\0" + str(problem).encode(errors="replace"))
                out.flush()
        except ConnectionError:
            os._exit(1)  # The program is gone.
