"""The error that every fault of a user's data, settings or run folder becomes."""


class ReproError(Exception):
    """The message is one line: the file, the line where there is one, and the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))
