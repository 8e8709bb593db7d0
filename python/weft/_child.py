"""What the modules share that the program starts. src/weft/base/python_module.h is the other end."""

import os
import signal
import sys
from collections.abc import Callable, Iterable


class Problem(Exception):
    """Says "cause; cure". The program refuses with it."""


def brief(error: BaseException) -> str:
    """A library's message, fit for one line of a terminal."""
    text = " ".join(str(error).split()) or type(error).__name__
    return "".join(letter if letter.isprintable() else "?" for letter in text[:500])


def missing(package: str) -> Problem:
    return Problem(f"needs {package}; run `{sys.executable} -m pip install {package}`")


def serve(work: Callable[..., Iterable[bytes]]) -> None:
    """Calls it with the command's arguments, and hands the program what it yields."""
    # The program decides what Ctrl-C means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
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
