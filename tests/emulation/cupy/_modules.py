"""`RawModule`: CUDA source compiled by g++ and run on the host."""

import ctypes
import hashlib
import os
import platform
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
COMPILER = [
    *("g++", "-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-fno-strict-aliasing"),
    *("-fno-gnu-unique", "-Wl,-Bsymbolic", "-fsanitize=alignment,bounds,shift"),
    "-fsanitize-undefined-trap-on-error",
    *["-fcf-protection=none"] * (platform.machine() == "x86_64"),  # threads jump between stacks
]
ONE_AT_A_TIME = threading.RLock()


class RawModule:
    def __init__(self, code, options=()):
        self.source = code + "".join(map(ENTRY.format, KERNEL.findall(code)))
        self.flags = [option for option in options if option.startswith(("-D", "-I"))]
        self.library = None

    def compile(self, log_stream=None):
        with ONE_AT_A_TIME:
            self.library = self.library or ctypes.CDLL(self._compile(log_stream))

    def get_function(self, name):
        self.compile()
        return Kernel(getattr(self.library, f"launch_{name}"))

    def _compile(self, log_stream):
        expanded = subprocess.check_output(
            [*COMPILER, *self.flags, "-E", "-xc++", "-"], input=self.source, text=True
        )
        path = CACHE / f"{digest(HEADER.read_text() + expanded)}.so"
        if not path.exists():
            build(path, ["-include", precompiled_header(), *self.flags, "-xc++", "-"], self.source)
            if log_stream is not None:
                log_stream.write("")
        return str(path)


def digest(text):
    return hashlib.sha1(text.encode()).hexdigest()


def build(path, options, source=None):
    """Other processes may be making the same file."""
    CACHE.mkdir(exist_ok=True)
    aside = path.with_suffix(f".{os.getpid()}")
    subprocess.run([*COMPILER, *options, "-o", aside], input=source, text=True, check=True)
    aside.rename(path)


def precompiled_header():
    """For `-include`, which takes NAME.gch for NAME. Parsing the header is a third of a build."""
    version = subprocess.check_output(["g++", "--version"], text=True)
    name = CACHE / f"{digest(version + ' '.join(COMPILER) + HEADER.read_text())}.h"
    if not (path := name.with_suffix(".h.gch")).exists():
        build(path, ["-c", "-xc++-header", HEADER])
    return name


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
