"""Working on several items at once, in bounded memory and with the results in order."""

import queue
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def parallel_map(work: Callable[[T], R], items: Iterable[T], most: int) -> Iterator[R]:
    """Like `map`, with the items produced ahead, and torch's CPU threads shared out between up to `most` of them.

    On one image the threads wait for each other at every layer, and all but one of them for Python.
    """
    threads = torch.get_num_threads()
    most = min(len(items), most) if isinstance(items, Sized) else most
    workers = max(count for count in range(1, max(most, 1) + 1) if threads % count == 0)

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first use of torch would undo the next line
        torch.set_num_threads(threads // workers)

    pool = ThreadPoolExecutor(workers, initializer=take_share)
    try:
        with closing(prefetch((pool.submit(work, item) for item in items), 2 * workers)) as started:
            yield from (future.result() for future in started)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the last number set is also that of every later thread


def prefetch(items: Iterable[T], depth: int) -> Generator[T, None, None]:
    """Produce up to `depth` items in a second thread, while the caller works on earlier ones."""
    ready: queue.Queue[tuple[T] | Exception | None] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item,))
                if abandoned.is_set():
                    return
        except Exception as error:
            ready.put(error)
        else:
            ready.put(None)

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        while (entry := ready.get()) is not None:
            if isinstance(entry, Exception):
                raise entry
            yield entry[0]
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get()
        if not sys.is_finalizing():  # by then the thread can no longer run
            thread.join()
