class Error(Exception):
    """A failure while running, for which the command exits 1."""

    __module__ = "weft"


class InputError(Error, ValueError):
    """A bad option or input, for which the command exits 2."""

    __module__ = "weft"


class PeerError(Error):
    """Another rank of a Comm died, froze or left early. From then on every call raises it."""

    __module__ = "weft"
