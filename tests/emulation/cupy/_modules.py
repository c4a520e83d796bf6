"""`RawModule`: CUDA source compiled by g++ and run on the host."""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("cuda_on_host.h")
CACHE = Path(__file__).with_name("__pycache__")
KERNEL = re.compile(r'extern "C" __global__[^;{]*?\bvoid\s+(\w+)\s*\(')
ENTRY = """
extern "C" void launch_{0}(unsigned blocks, unsigned size, unsigned shared, void** arguments) {{
  emulation::launch({0}, blocks, size, shared, arguments);
}}"""
ONE_AT_A_TIME = threading.RLock()


class RawModule:
    def __init__(self, code, options=()):
        self.source = HEADER.read_text() + code + "".join(map(ENTRY.format, KERNEL.findall(code)))
        self.flags = [option for option in options if option.startswith(("-D", "-I"))]
        self.library = None

    def compile(self, log_stream=None):
        with ONE_AT_A_TIME:
            self.library = self.library or ctypes.CDLL(self._compile(log_stream))

    def get_function(self, name):
        self.compile()
        return Kernel(getattr(self.library, f"launch_{name}"))

    def _compile(self, log_stream):
        command = ["g++", "-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-fno-strict-aliasing"]
        command += ["-fno-gnu-unique", "-Wl,-Bsymbolic", "-fsanitize=alignment,bounds,shift"]
        command += ["-fsanitize-undefined-trap-on-error", *self.flags, "-xc++", "-"]
        expanded = subprocess.run(
            [*command, "-E"], input=self.source, text=True, stdout=subprocess.PIPE, check=True
        )
        path = CACHE / f"{hashlib.sha1(expanded.stdout.encode()).hexdigest()}.so"
        if not path.exists():
            CACHE.mkdir(exist_ok=True)
            aside = path.with_suffix(f".{os.getpid()}")
            subprocess.run([*command, "-o", aside], input=self.source, text=True, check=True)
            aside.rename(path)
            if log_stream is not None:
                log_stream.write("")
        return str(path)


class Kernel:
    def __init__(self, entry):
        self.entry = entry

    def __call__(self, grid, block, arguments, shared_mem=0):
        assert grid[0] > 0 and 0 < block[0] <= 1024 and shared_mem <= 227 * 1024
        cells = [
            np.array(value.data.ptr if hasattr(value, "get") else value) for value in arguments
        ]
        pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        with ONE_AT_A_TIME:
            self.entry(int(grid[0]), int(block[0]), int(shared_mem), pointers)


def RawKernel(code, name, options=()):
    return RawModule(code, options).get_function(name)
