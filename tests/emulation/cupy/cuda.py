"""Streams, events and memory of the stand-in: one device, on which nothing is asynchronous."""

import contextlib
import types

import numpy as np


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


def _no_ipc(*args):
    raise CUDARuntimeError("the emulator has no memory shared between processes")


runtime = types.SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=lambda: 1,
    runtimeGetVersion=lambda: 13000,
    memGetInfo=lambda: (8 << 30, 8 << 30),
    ipcGetMemHandle=lambda pointer: b"handle",
    ipcOpenMemHandle=_no_ipc,
    eventRecord=lambda event, stream: None,
)
memory = types.SimpleNamespace(OutOfMemoryError=OutOfMemoryError)


class _Queue(contextlib.nullcontext):
    ptr = 0

    def __init__(self, *args, **options):
        super().__init__(self)

    def synchronize(self):
        pass

    def record(self, stream=None):
        return Event()

    def wait_event(self, event):
        pass

    @classmethod
    def from_external(cls, stream):
        return cls()


class Device(_Queue):
    id = 0
    pci_bus_id = "emulated"
    compute_capability = "90"
    mem_info = runtime.memGetInfo()

    @property
    def attributes(self):
        return {"MaxSharedMemoryPerBlockOptin": 227 * 1024, "MultiProcessorCount": 2}


Stream = Event = get_current_stream = using_allocator = _Queue


class Memory:
    def __init__(self, size):
        self.array = np.full(size, 0xA5, np.uint8)
        self.ptr, self.size = self.array.ctypes.data, size


def UnownedMemory(ptr, size, owner, device_id=-1):
    return types.SimpleNamespace(ptr=ptr, size=size, owner=owner)


def MemoryPointer(mem, offset):
    return types.SimpleNamespace(mem=mem, ptr=mem.ptr + offset)


def alloc_pinned_memory(size):
    return bytearray(size)


class MemoryPool:
    def malloc(self, size):
        return MemoryPointer(Memory(size), 0)

    def set_limit(self, size):
        pass

    def free_all_blocks(self):
        pass

    def total_bytes(self):
        return 0

    used_bytes = free_bytes = total_bytes
