"""A thread pool and a prefetching thread, which keep items in order and hold only a few at a time."""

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
    """Like `map`, but work on up to `most` items at once, each with an equal share of torch's CPU threads.

    That is faster than all threads on one image, where they wait for each other after every layer and idle while
    Python runs.
    """
    threads = torch.get_num_threads()
    most = min(len(items), most) if isinstance(items, Sized) else most
    workers = max(count for count in range(1, max(most, 1) + 1) if threads % count == 0)

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call into torch resets its thread count, so make it now
        torch.set_num_threads(threads // workers)

    pool = ThreadPoolExecutor(workers, initializer=take_share)
    abandoned = False
    try:
        with closing(prefetch((pool.submit(work, item) for item in items), 2 * workers)) as started:
            yield from (future.result() for future in started)
    except (KeyboardInterrupt, GeneratorExit):
        abandoned = True  # the caller must not wait for work that it no longer wants: one item can take minutes
        raise
    finally:
        pool.shutdown(wait=not abandoned, cancel_futures=True)
        torch.set_num_threads(threads)  # threads that start later inherit the count that was set last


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
        if not sys.is_finalizing():  # while Python shuts down, a daemon thread never runs again
            thread.join()
