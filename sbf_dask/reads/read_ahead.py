"""Running a generator on a thread of its own, a bounded way ahead of whoever uses it."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, TypeVar

Item = TypeVar("Item")


class ReadAhead(Iterator[Item]):
    """Starts at once, because whoever writes two pipes may open either of them first.

    The thread pauses while the waiting items' `size` adds up to `budget`. `close` waits for it,
    unless it `may_block` on a pipe.
    """

    def __init__(
        self,
        items: Generator[Item, None, None],
        size: Callable[[Item], int],
        budget: int,
        may_block: bool = False,
    ) -> None:
        self._size = size
        self._room = budget
        self._may_block = may_block
        self._ready: deque[Item] = deque()
        self._end: Any = None  # the exception that follows the items, StopIteration if all is well
        self._changed = threading.Condition()
        self._thread = threading.Thread(
            target=self._produce, args=(items,), name="sbf-dask-read", daemon=True
        )
        self._thread.start()

    def _produce(self, items: Generator[Item, None, None]) -> None:
        try:
            with closing(items):
                while self._put(next(items)):
                    pass
        except BaseException as end:
            with self._changed:
                self._end = self._end or end
                self._changed.notify_all()

    def _put(self, item: Item) -> bool:
        with self._changed:
            if self._end is None:
                self._ready.append(item)
                self._room -= self._size(item)
                self._changed.notify_all()
            del item
            self._changed.wait_for(lambda: self._room > 0 or self._end)
            return self._end is None

    def __next__(self) -> Item:
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._end)
            if not self._ready:
                raise self._end
            self._room += self._size(self._ready[0])
            self._changed.notify_all()
            return self._ready.popleft()

    def close(self) -> None:
        with self._changed:
            self._end = ValueError("the input has been closed")
            self._ready.clear()
            self._changed.notify_all()
        if not self._may_block and self._thread is not threading.current_thread():
            self._thread.join()
