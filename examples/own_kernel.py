"""Arrays on the GPU, and a CUDA kernel of your own that tests and inserts k-mers."""

from pathlib import Path

import cupy
import numpy as np

from sbf_dask import Config, Filter

letters = cupy.asarray(np.random.default_rng(1).choice(np.frombuffer(b"ACGT", np.uint8), 20_000))
ours = Filter(Config(), bits=1 << 22, backend="gpu")
ours.insert_sequence(letters[:15_000])

view = ours.device_view()
add_new = cupy.RawKernel(Path(__file__).with_suffix(".cu").read_text(), "add_new", view.options)
windows, added = len(letters) - ours.config.k + 1, cupy.zeros(1, np.uint32)
add_new((-(-windows // 256),), (256,), (view.argument, letters, np.uint64(windows), added))

flags = ours.contains_sequence(letters)  # on the GPU, and queued on the same stream
print(f"added {int(added[0])} k-mers; {int(flags.sum())} of {windows} now hit")
