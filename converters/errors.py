"""The error that every fault of a user's Caffe file becomes."""


class CaffeError(Exception):
    """A fault in a user's file. The message is one line: the file, the line or layer, and the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))
