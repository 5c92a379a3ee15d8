"""The error that every fault of a user's Caffe file becomes."""

import difflib
from collections.abc import Iterable


class CaffeError(Exception):
    """A fault in a user's file. The message is one line: the file, the line or layer, and the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


class TooLarge(CaffeError):
    """A net exceeds one of the limits on its size."""


class ShapeNeeded(CaffeError):
    """The net can be built only if the input `blob` has `shape`. A 0 in it is a size that is still unknown."""

    def __init__(self, message: str, blob: str = "", shape: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.blob, self.shape = blob, shape


def first_line(error: BaseException) -> str:
    """The first line of an exception's message, or its type's name if it has none."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def nearest(name: str, known: Iterable[str]) -> str:
    """The known name that is most like this one, whatever the case."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    return by_lower_case[difflib.get_close_matches(name[:100].lower(), by_lower_case, n=1, cutoff=0)[0]]
