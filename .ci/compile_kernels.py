"""Compile every kernel of the installed package with CuPy's NVRTC. It needs no GPU or driver."""

import sys
import time

from cupy.cuda import nvrtc

from sbf_dask.alphabet import Alphabet
from sbf_dask.backends import KERNEL_FOLDER
from sbf_dask.backends.gpu.program import source_text
from sbf_dask.config import Config
from sbf_dask.storage.collection_file import collection_config

# The defaults compile for the oldest target or the newest, by the compiler. The rest, which reach
# other branches, take turns among the targets and the two compilers, and are hardly optimised.
OTHER_CONFIGS = [
    Config(k=31, s=28, m=16, canonical=False),
    Config(k=32, s=32, m=32, hashes=16),
    Config(k=5, s=3, m=1, hashes=8),
    Config(alphabet="protein", hashes=12),
    Config(alphabet="triplet"),
    Config(k=64, alphabet=Alphabet("01")),
]
COLLECTION_CONFIGS = [collection_config(15), collection_config(26)]  # it takes no others


def compile_to_machine_code(source, name, target, options):
    """The compiler's complaints, or nothing when it is content."""
    program = nvrtc.createProgram(source, name, [], [])
    try:
        nvrtc.compileProgram(program, ["--std=c++17", f"--gpu-architecture=sm_{target}", *options])
    except nvrtc.NVRTCError as error:
        return f"{error}\n{nvrtc.getProgramLog(program)}"
    finally:
        nvrtc.destroyProgram(program)
    return ""


def main():
    started = time.monotonic()
    version = "NVRTC {}.{}".format(*nvrtc.getVersion())
    targets = [75, 80, 90, max(nvrtc.getSupportedArchs())]
    files = sorted(str(path.relative_to(KERNEL_FOLDER)) for path in KERNEL_FOLDER.rglob("*.cu"))
    if not files:
        sys.exit(f"no kernels in {KERNEL_FOLDER}")
    builds, turn = [], nvrtc.getVersion()[0] % 2
    for file in files:
        builds.append((file, Config(), targets[-turn]))
        if "SBF_K" in source_text(file, {}):
            others = COLLECTION_CONFIGS if file.startswith("collection/") else OTHER_CONFIGS
            builds += [(file, c, targets[i % len(targets)]) for i, c in enumerate(others)][turn::2]
    failures = 0
    for file, config, target in builds:
        source = source_text(file, config.kernel_defines())
        options = [] if config == Config() else ["--Ofast-compile=max"]
        if complaints := compile_to_machine_code(source, file, target, options):
            print(f"{version}, {file}, sm_{target}, {config}: {complaints}")
            failures += 1
    print(
        f"{version}: {len(builds) - failures} of {len(builds)} builds of {len(files)} files passed "
        f"for targets {targets} in {time.monotonic() - started:.0f} s"
    )
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
