"""The `weft` command of the package: it becomes the program."""

import os
import signal
import sys

from weft._program import PROGRAM, environment


def main() -> None:
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(PROGRAM, [PROGRAM, *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
