"""Reading an input on a thread of its own, a bounded way ahead of whoever uses it."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any, TypeVar

Item = TypeVar("Item")


class ReadAhead(Iterator[Item]):
    """Starts at once, because whoever writes two pipes may open either of them first.

    `close` waits for the thread, unless it `may_block` on a pipe.
    """

    def __init__(self, items: Generator[Item, None, None], depth: int, may_block: bool) -> None:
        self._ready: queue.Queue[Any] = queue.Queue(depth)
        self._may_block = may_block
        self._is_closed = False
        self._thread = threading.Thread(target=self._produce, args=(items,), daemon=True)
        self._thread.start()

    def _produce(self, items: Generator[Item, None, None]) -> None:
        with closing(items):
            while not self._is_closed:
                try:
                    self._ready.put(next(items))
                except Exception as end:
                    self._ready.put(end)
                    return

    def __next__(self) -> Item:
        item = self._ready.get()
        if isinstance(item, Exception):  # StopIteration too
            raise item
        return item

    def close(self) -> None:
        self._is_closed = True
        with suppress(queue.Empty):
            self._ready.get_nowait()  # room for the one item that the thread may still put
        if not self._may_block:
            self._thread.join()
