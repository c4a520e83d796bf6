"""Which CUDA stream a thread works on.

CuPy's pool keeps each stream's blocks apart, so it grows to the sum of all streams' peaks. That sum
stays small if each stream does the same work again and again.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import cupy

_SHARED_ROLE = "cut"  # its kernels are brief, and it makes the text of all chunks in flight
# Lower numbers go first. All chunks wait for the one that is being cut.
_CUTTING_PRIORITY, _USUAL_PRIORITY, _BACKGROUND_PRIORITY = -2, -1, 0


class Streams:
    """The idle streams of one device, by role."""

    def __init__(self) -> None:
        self._idle: dict[str, list[tuple[int, cupy.cuda.Stream]]] = defaultdict(list)
        self._lock = threading.Lock()

    def take(self, role: str) -> cupy.cuda.Stream:
        """Return the stream that this thread used last, or else any idle one, or a new one."""
        with self._lock:
            idle, thread = self._idle[role], threading.get_ident()
            if not idle:
                priority = _CUTTING_PRIORITY if role == _SHARED_ROLE else _USUAL_PRIORITY
                idle.append((thread, cupy.cuda.Stream(non_blocking=True, priority=priority)))
            if role == _SHARED_ROLE:
                return idle[0][1]
            users = [user for user, _ in idle]
            return idle.pop(users.index(thread) if thread in users else -1)[1]

    def give_back(self, role: str, stream: cupy.cuda.Stream) -> None:
        if role != _SHARED_ROLE:
            with self._lock:
                self._idle[role].append((threading.get_ident(), stream))


class Background:
    """For a long kernel. On its job's stream, it would keep other jobs' brief kernels waiting."""

    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True, priority=_BACKGROUND_PRIORITY)
        self._lock = threading.Lock()

    @contextmanager
    def launching(self) -> Iterator[None]:
        """What is launched inside keeps its place in the current stream. Allocate nothing there."""
        own = cupy.cuda.get_current_stream()
        with self._lock:
            self._stream.wait_event(own.record())
            try:
                with self._stream:
                    yield
            finally:
                own.wait_event(self._stream.record())
