"""Stopping on Ctrl-C or SIGTERM between two frames, so that no result is left half written."""

import signal
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeVar

T = TypeVar("T")
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupts:
    """A context manager in which a signal to stop ends the loop over `until_stopped`, and interrupts nothing else."""

    def __init__(self) -> None:
        self.received = 0  # the signal's number
        self._waiting = False
        self._handlers: dict[int, Any] = {}

    def until_stopped(self, items: Iterable[T]) -> Iterator[T]:
        """Yield the items until a signal comes. One that comes during the wait for an item ends that wait."""
        iterator = iter(items)
        while True:
            try:
                try:
                    self._waiting = True
                    if self.received:
                        return
                    item = next(iterator)
                finally:
                    self._waiting = False
            except StopIteration:
                return
            except KeyboardInterrupt:
                self.received = self.received or signal.SIGINT
                return
            yield item

    def _handle(self, number: int, frame: object) -> None:
        self.received = number
        if self._waiting:
            self._waiting = False
            raise KeyboardInterrupt

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                    self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
