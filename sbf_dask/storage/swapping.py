"""Replacing a large file without waiting for the disk.

ext4 writes a file out when it is renamed over another, and freeing the old one waits behind that.
Together they can take longer than the job. Exchanging the two names is as atomic, and does neither.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

LEAST_BYTES = 8 << 20

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def swapped(new: str, old: str) -> Iterator[bool]:
    """False for a small file, and where the file system cannot, as NFS.

    Remove the old file's names inside. A thread frees its space afterwards.
    """
    handle = None
    with suppress(OSError):
        if os.path.getsize(new) >= LEAST_BYTES and os.path.isfile(old):
            handle = os.open(old, os.O_PATH)
    if handle is None:
        yield False
        return
    try:
        names = _AT_FDCWD, os.fsencode(new), _AT_FDCWD, os.fsencode(old)
        yield not ctypes.CDLL(None).renameat2(*names, _RENAME_EXCHANGE)
    finally:
        try:
            threading.Thread(target=os.close, args=(handle,), daemon=True).start()
        except RuntimeError:
            os.close(handle)
