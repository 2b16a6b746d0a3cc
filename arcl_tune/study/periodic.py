"""Repeat a call in the background while a block runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def every(seconds: float, call: Callable[[], None], name: str) -> Iterator[None]:
    """Call a function at this interval, from a thread that has ended when the block is left."""
    stopping = threading.Event()

    def repeat() -> None:
        while not stopping.wait(seconds):
            call()

    (thread := threading.Thread(target=repeat, name=name, daemon=True)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
