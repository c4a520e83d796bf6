"""Ctrl-C and SIGTERM, as a KeyboardInterrupt that is raised where it can be handled.

Python's own handler raises anywhere. In a finalizer the exception is dropped and the job runs on;
just after a lock is taken, the lock stays held and Dask's event loop stops on it. So a signal is
only noted, and the driver's loops raise it. A timer ends any call that keeps them waiting.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_PATIENCE_SECONDS = 1.0  # longer than a turn of any of those loops

_is_noted = False
_holds = 0


def check_interrupt() -> None:
    """Raise for a signal that has been noted. Only the main thread does."""
    global _is_noted
    if _is_noted and not _holds and _on_main_thread():
        signal.setitimer(signal.ITIMER_REAL, 0)
        _is_noted = False
        raise KeyboardInterrupt


@contextmanager
def interruptible() -> Iterator[None]:
    """Take charge of Ctrl-C, SIGTERM and SIGHUP, unless they are ignored, as under nohup."""
    usual_hook = sys.unraisablehook

    def note_again(dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            _note()
        else:
            usual_hook(dropped)

    with ExitStack() as stack:
        stack.callback(check_interrupt)
        stack.callback(setattr, sys, "unraisablehook", usual_hook)
        sys.unraisablehook = note_again
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, usual := signal.getsignal(number))
            if usual != signal.SIG_IGN:
                signal.signal(number, _note)
        yield


@contextmanager
def signals_held() -> Iterator[None]:
    """Put off an interrupt: a cluster that is half started or half closed leaks workers.

    Threads and processes started inside keep Ctrl-C blocked for good. A terminal sends it to the
    whole process group, and workers must wait to be closed instead of printing tracebacks.
    """
    global _holds
    if not _on_main_thread():
        yield
        return
    with interruptible():
        _holds += 1
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            _holds -= 1


def _note(*_: object) -> None:
    global _is_noted
    if not _is_noted:
        _is_noted = True
        signal.signal(signal.SIGALRM, lambda *_: check_interrupt())
        signal.setitimer(signal.ITIMER_REAL, _PATIENCE_SECONDS, _PATIENCE_SECONDS)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
