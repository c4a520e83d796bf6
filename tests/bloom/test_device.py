"""Arrays that are already on the GPU."""

import numpy as np
import pytest

from sbf_dask import Config, Filter, UsageError, pack
from tests.oracle import Oracle, awkward_text, mutated, random_text, stored_payload

pytestmark = pytest.mark.gpu

REFERENCE = awkward_text(1, 5000)
QUERY = mutated(2, REFERENCE, 0.02)


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def pair():
    oracle, ours = Oracle(Config(), 200), Filter(Config(), 256 * 200, "gpu")
    oracle.insert(REFERENCE)
    ours.insert_sequence(REFERENCE)
    return oracle, ours


def upload(cupy, text, misalign=0):
    return cupy.asarray(np.frombuffer((" " * misalign + text).encode(), np.uint8))[misalign:]


class InterfaceOnly:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


class DlpackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("misalign", [0, 1, 7])
@pytest.mark.parametrize("wrap", [lambda array: array, InterfaceOnly, DlpackOnly])
def test_device_input_gives_device_output_aligned_or_not(cupy, wrap, misalign):
    oracle, ours = Oracle(Config(), 200), Filter(Config(), 256 * 200, "gpu")
    inserted = ours.insert_sequence(wrap(upload(cupy, REFERENCE, misalign)))
    assert isinstance(inserted, cupy.ndarray) and int(inserted) == oracle.insert(REFERENCE)
    query, expected = wrap(upload(cupy, QUERY, misalign)), oracle.contains(QUERY)
    assert ours.contains_sequence(query).get().tolist() == expected

    padded = cupy.full(misalign + len(expected) + 20, 9, np.uint8)
    out = wrap(padded[misalign:-20])
    assert ours.contains_sequence(query, out) is out
    assert padded.get().tolist() == [9] * misalign + expected + [9] * 20


def test_work_is_queued_on_the_callers_stream_and_not_waited_for(cupy, pair):
    if cupy.__version__ == "emulated":
        pytest.skip("the emulator is synchronous")
    oracle, ours = pair
    gate = np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.int32, 1)
    hold = cupy.RawKernel(
        'extern "C" __global__ void hold(volatile int* gate) {'
        "  for (long long start = clock64(); !*gate && clock64() - start < 8000000000LL;); }",
        "hold",
    )
    stream, query = cupy.cuda.Stream(non_blocking=True), upload(cupy, QUERY)
    out = cupy.zeros(len(QUERY) - 30, bool)

    def queue():
        ours.contains_sequence(query, out, stream=stream.ptr)
        ours.insert_sequence(query[:10], stream=stream)
        return ours.query_records(query, [[0, 100]], stream=stream)

    queue()  # loading a kernel for the first time waits for the device
    stream.synchronize()
    out.fill(0)
    assert not out.get().any()
    gate[0] = 0
    hold((1,), (1,), (np.uint64(gate.ctypes.data),), stream=stream)
    counts = queue()
    waiting = not stream.done and not out.get().any()
    gate[0] = 1
    stream.synchronize()
    assert waiting
    assert out.get().tolist() == oracle.contains(QUERY)
    assert int(counts.hits[0]) == oracle.counts(QUERY[:100])[2]


def test_pytorch_tensors_and_streams_work(cupy, pair):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    oracle, ours = pair
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        query = torch.tensor(list(QUERY.encode()), dtype=torch.uint8, device="cuda")
        out = torch.empty(len(QUERY) - 30, dtype=torch.bool, device="cuda")
        ours.contains_sequence(query, out, stream=stream)
        assert out.tolist() == oracle.contains(QUERY)


@pytest.mark.parametrize("alphabet", ["dna", "protein", "triplet"])
def test_words_packed_on_the_device_equal_the_hosts(cupy, alphabet):
    config, text = Config(alphabet=alphabet), random_text(3, 4001)
    on_host, on_device = pack(text, alphabet), pack(upload(cupy, text), alphabet)
    assert on_device.words.get().tolist() == on_host.words.tolist()
    oracle, ours = Oracle(config, 200), Filter(config, 256 * 200, "gpu")
    assert int(ours.insert_packed(*on_device)) == oracle.insert(text)
    query = mutated(4, text, 0.02)
    flags = ours.contains_packed(*pack(upload(cupy, query), alphabet))
    assert flags.get().tolist() == oracle.contains(query)
    with pytest.raises(UsageError, match="symbol 0 is not in"):
        pack(upload(cupy, "*" + text + "*"), alphabet)


def test_records_on_the_device(cupy, pair, tmp_path):
    oracle, ours = pair
    ranges = [[3000, 3300], [0, 0], [5, 20], [100, 2500], [2400, 2600], [4969, 5000]]
    reads, data = [QUERY[a:b] for a, b in ranges], upload(cupy, QUERY, 3)
    for rows in (ranges, cupy.asarray(np.array(ranges))):
        found = ours.query_records(data, rows)
        assert isinstance(found.matched, cupy.ndarray)
        assert [tuple(row.values()) for row in found.to_table().to_pylist()] == [
            (*oracle.counts(read), *oracle.evidence(read), oracle.evidence(read)[0] >= 18)
            for read in reads
        ]
    flags, offsets = (array.get() for array in ours.contains_records(data, ranges))
    assert [part.tolist() for part in np.split(flags, offsets[1:-1])] == [
        *map(oracle.contains, reads)
    ]
    assert int(ours.insert_records(data, ranges)) == sum(map(oracle.insert, reads))
    ours.save(tmp_path / "f.sbf")
    assert stored_payload(tmp_path / "f.sbf") == oracle.payload()


def test_short_device_input_gives_empty_results(cupy, pair):
    ours = pair[1]
    for text in ("", "ACGT"):
        assert int(ours.insert_sequence(upload(cupy, text))) == 0
        assert ours.contains_sequence(upload(cupy, text)).size == 0
    assert ours.query_records(upload(cupy, "ACGT"), []).hits.size == 0
    assert ours.contains_records(upload(cupy, "ACGT"), [[0, 4]])[0].size == 0


def test_wrong_device_arrays_are_refused(cupy, pair):
    ours, query = pair[1], upload(cupy, QUERY)
    for wrong, message in [
        (lambda: ours.contains_sequence(query.astype(np.int32)), "dtype int32"),
        (lambda: ours.contains_sequence(query[::2]), "contiguous"),
        (lambda: ours.contains_sequence(query, cupy.empty(5, bool)), "5 items"),
        (lambda: ours.contains_sequence(query, np.empty(len(QUERY) - 30, bool)), "on the host"),
        (lambda: ours.contains_sequence(QUERY, cupy.empty(len(QUERY) - 30, bool)), "on a GPU"),
        (lambda: ours.contains_sequence(query, stream="fast"), "stream"),
        (lambda: ours.insert_records(query, [[0, len(QUERY) + 1]]), r"ranges\[0\]"),
        (lambda: ours.insert_packed(cupy.zeros(2, np.uint64), 65), "symbols is 65"),
        (lambda: Filter(Config(), 256, "cpu").insert_sequence(query), "cpu back end"),
    ]:
        with pytest.raises(UsageError, match=message):
            wrong()


@pytest.mark.parametrize("threads", [32, 128, 256])
def test_threads_per_block_changes_no_result(pair, threads):
    ours = Filter(Config(), 256 * 200, "gpu", threads_per_block=threads)
    ours.insert_sequence(REFERENCE)
    assert ours.contains_sequence(QUERY).tolist() == pair[0].contains(QUERY)


OWN_KERNEL = """
#include "view.cuh"
extern "C" __global__ void visit(sbf::View filter, const u8* text, u64 windows, u8* flags) {
  const u64 at = sbf::thread_index();
  u64 kmer;
  if (at >= windows || !sbf::encode_kmer(text + at * SBF_SYMBOL_WIDTH, kmer)) return;
  if (flags) flags[at] = filter.contains(kmer); else filter.insert(kmer);
}"""


@pytest.mark.parametrize("config", [Config(), Config(alphabet="triplet", hashes=8)], ids=str)
def test_a_users_kernel_inserts_and_tests_through_the_view(cupy, config, tmp_path):
    oracle, ours = Oracle(config, 200), Filter(config, 256 * 200, "gpu")
    oracle.insert(REFERENCE)
    view, expected = ours.device_view(), oracle.contains(QUERY)
    kernel, windows = cupy.RawKernel(OWN_KERNEL, "visit", view.options), np.uint64(len(expected))
    flags = cupy.zeros(len(expected), np.uint8)
    kernel((20,), (256,), (view.argument, upload(cupy, REFERENCE), windows, np.uint64(0)))
    kernel((20,), (256,), (view.argument, upload(cupy, QUERY), windows, flags))
    ours.save(tmp_path / "f.sbf")
    assert stored_payload(tmp_path / "f.sbf") == oracle.payload()
    assert flags.get().tolist() == expected
