"""How often the filter is wrong about a k-mer, and what its size and lengths do to the call.

Simulated reads are seeded and both back ends give the same bits, so no figure depends on the
hardware. `scale` shrinks the host genome and the numbers of reads.
"""

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.genomes import (
    BATCH_BASES,
    INVALID,
    LETTERS,
    Reads,
    fasta_of,
    matched_share,
    percent,
    read_genome,
    substituted,
)
from benchmarks.suite import require, table
from sbf_dask import Call, Config, Filter

DEFAULT = Config()
STRICT_CALL = Call(min_fraction=0.5)
K = DEFAULT.k

SWEEP_BITS = (8, 12, 16, 24, 32, 48)
SWEEP_S = (31, 30, 28, 24)
SWEEP_M = (16, 19, 21, 25)
SWEEP_K = (21, 25, 28, 31)


@njit
def canonical_kmers(codes, k=K):
    """Each window's k-mer as a number, or -1 if it is invalid. No filter code is involved."""
    kmers = np.empty(len(codes), np.int64)
    forward = reverse = valid = 0
    for position, code in enumerate(codes):
        forward = (forward << 2 | code & 3) & ((1 << 2 * k) - 1)
        reverse = reverse >> 2 | (3 - (code & 3)) << 2 * (k - 1)
        valid = 0 if code == INVALID else valid + 1
        kmers[position] = min(forward, reverse) if valid >= k else -1
    return kmers[k - 1 :]


class ExactSet:
    def __init__(self, kmers):
        kmers = np.sort(kmers)
        self.kmers = kmers[np.append(True, kmers[1:] != kmers[:-1]) & (kmers >= 0)]

    def holds(self, kmers):
        present = np.empty(len(kmers), bool)
        for first in range(0, len(kmers), BATCH_BASES):
            order = first + np.argsort(kmers[first : first + BATCH_BASES])
            places = self.kmers.searchsorted(kmers[order])
            present[order] = self.kmers.take(places, mode="clip") == kmers[order]
        return present


def hit_flags(bloom, codes):
    return bloom.contains_sequence(LETTERS[codes])


class Study:
    """Filters of one host genome."""

    def __init__(self, setup):
        self.setup = setup
        host = read_genome(setup.host_genome)
        self.host = host[-self.scaled(len(host)) :]
        self.foreign = read_genome(setup.data / "refs/ecoli_K12_MG1655.fa.gz")
        self.random = np.random.default_rng(1).integers(0, 4, self.scaled(30_000_000), np.uint8)
        self.host_kmers = canonical_kmers(self.host)
        self.exact = ExactSet(self.host_kmers)
        self.path = setup.folder / "host.fa"
        self.path.write_bytes(fasta_of(self.host).getvalue())

    def scaled(self, count):
        return max(int(count * self.setup.scale), 1)

    def build(self, config=DEFAULT, **options):
        return Filter.from_fastx(self.path, config, self.setup.backend, **options)

    def build_sized(self, config, bits):
        bloom = Filter(config, bits, self.setup.backend)
        bloom.insert_fastx(self.path)
        return bloom

    def kmers(self):
        """Backwards, a genome is foreign but for repeats that read alike both ways."""
        bloom = self.build_sized(DEFAULT, self.scaled(128 << 23))
        require(hit_flags(bloom, self.host)[self.host_kmers >= 0].all(), "a k-mer is missed")

        def shares(codes):
            kmers, hits = canonical_kmers(codes), hit_flags(bloom, codes)
            false_hits = int((~self.exact.holds(kmers[hits])).sum())
            valid, true_hits = int((kmers >= 0).sum()), int(hits.sum()) - false_hits
            return {
                "all": (true_hits + false_hits) / valid,
                "absent": false_hits / (valid - true_hits),
            }

        return {
            "estimate": bloom.false_positive_rate,
            "random": shares(self.random),
            "foreign": shares(self.foreign),
            "backwards": shares(self.host[::-1].copy()),
            "near": shares(substituted(np.random.default_rng(2), self.host, 0.01)),
        }

    def exclusion(self):
        """The target is a fiftieth of the host, as it is or diverged from it."""
        stretch, rows = self.host[len(self.host) // 3 :][: len(self.host) // 50], []
        default = self.build()
        for divergence in (0, 0.01, 0.05, 0.10):
            target = substituted(np.random.default_rng(3), stretch, divergence)
            spared = self.build(exclude=fasta_of(target))
            target_kmers = canonical_kmers(target)
            kept = (self.host_kmers >= 0) & ~ExactSet(target_kmers).holds(self.host_kmers)
            require(hit_flags(spared, self.host)[kept].all(), "exclusion drops other k-mers")
            hits, shared = hit_flags(spared, target), self.exact.holds(target_kmers)
            reads = Reads(150, 0.01, self.scaled(200_000))
            rows.append(
                {
                    "divergence": divergence,
                    "kmers": float(hits[shared].mean()),
                    "findere": float((hits & self.smers_remain(kept, target))[shared].mean()),
                    "reads_before": matched_share(default, target, reads),
                    "reads": matched_share(spared, target, reads),
                    "strict_reads": matched_share(spared, target, reads, STRICT_CALL),
                }
            )
        return rows

    def smers_remain(self, kept, target):
        """For each k-mer of `target`, whether all its s-mers are in `kept` windows of the host."""
        smers, count = canonical_kmers(self.host, DEFAULT.s), K - DEFAULT.s + 1
        inserted = ExactSet(smers[np.convolve(kept, np.ones(count, bool))])
        remain = inserted.holds(canonical_kmers(target, DEFAULT.s))
        return sliding_window_view(remain, count).all(axis=1)

    def sizes(self):
        configs = [Config(K, s=s) for s in SWEEP_S] + [Config(K, m=m) for m in SWEEP_M]
        rows = []
        for config in dict.fromkeys(configs):
            for bits in SWEEP_BITS:
                bloom = self.build_sized(config, bits * len(self.exact.kmers))
                row = {"s": config.s, "m": config.m, "bits_per_kmer": bits}
                row["random_kmers"] = float(hit_flags(bloom, self.random).mean())
                if config == DEFAULT:
                    row |= {"estimate": bloom.false_positive_rate, **self.calls(bloom)}
                rows.append(row)
        return rows

    def lengths(self):
        configs = map(Config, SWEEP_K)
        return [{**config.to_dict(), **self.calls(self.build(config))} for config in configs]

    def calls(self, bloom):
        few, many = self.scaled(200_000), self.scaled(1_000_000)
        return {
            "noisy_reads": matched_share(bloom, self.host, Reads(150, 0.05, few)),
            "short_reads": matched_share(bloom, self.host, Reads(50, 0.01, few)),
            "random_reads": matched_share(bloom, None, Reads(150, 0, many)),
            "foreign_reads": matched_share(bloom, self.foreign, Reads(150, 0, many)),
        }


def run(setup):
    if not (setup.host_genome and setup.data):
        raise SystemExit("the accuracy suite needs --host-genome and --data")
    study = Study(setup)
    return {
        "distinct_kmers": len(study.exact.kmers),
        "kmers": study.kmers(),
        "exclusion": study.exclusion(),
        "sizes": study.sizes(),
        "lengths": study.lengths(),
    }


def call_cells(row):
    found = [percent(row["noisy_reads"]), percent(row["short_reads"])]
    return [*found, f"{1e6 * row['random_reads']:,.0f}", f"{1e6 * row['foreign_reads']:,.0f}"]


def tables(results):
    kmers = results["kmers"]
    call_header = [
        *("Found: 150 bases, 5%", "Found: 50 bases, 1%"),
        *("False per million: random", "False per million: E. coli"),
    ]
    queries = {
        "random": "Random",
        "foreign": "E. coli",
        "backwards": "chrX read backwards",
        "near": "chrX with 1% substitutions",
    }
    return {
        "accuracy-kmers": table(
            ["K-mers", "Hit, of all", "Hit, of those not in chrX"],
            [
                ["Random, as `info` estimates it", percent(kmers["estimate"]), ""],
                *([label, *map(percent, kmers[key].values())] for key, label in queries.items()),
            ],
        ),
        "accuracy-exclusion": table(
            [
                *("Target's divergence", "Excluded k-mers that hit", "…with all s-mers kept"),
                *("Target reads matched, no `--exclude`", "With it", "And `--min-fraction 0.5`"),
            ],
            [
                [f"{divergence:.0%}", *map(percent, shares)]
                for divergence, *shares in map(dict.values, results["exclusion"])
            ],
        ),
        "accuracy-sizes": table(
            ["Bits per k-mer", "Random k-mers that hit", "`info`'s estimate", *call_header],
            [
                [
                    r["bits_per_kmer"],
                    percent(r["random_kmers"]),
                    percent(r["estimate"]),
                    *call_cells(r),
                ]
                for r in results["sizes"]
                if (r["s"], r["m"]) == (DEFAULT.s, DEFAULT.m)
            ],
        ),
        "accuracy-lengths": table(
            ["k", "s", "m", *call_header],
            [[r["k"], r["s"], r["m"], *call_cells(r)] for r in results["lengths"]],
        ),
    }


def plot(results, folder):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    sweeps = (("s", SWEEP_S, "m"), ("m", SWEEP_M, "s"))
    for axes, (varied, values, fixed) in zip(panels, sweeps, strict=True):
        for value, marker in zip(values, "s^oD", strict=True):
            wanted = {varied: value, fixed: getattr(DEFAULT, fixed)}
            rows = [row for row in results["sizes"] if wanted.items() <= row.items()]
            is_default = value == getattr(DEFAULT, varied)
            axes.loglog(
                [row["bits_per_kmer"] for row in rows],
                [100 * row["random_kmers"] for row in rows],
                marker=marker,
                markersize=4,
                label=f"{varied} = {value}" + " (default)" * is_default,
                **({"color": "black", "linewidth": 2} if is_default else {"linewidth": 1.2}),
            )
        axes.set(title=f"k = {K}, {fixed} = {getattr(DEFAULT, fixed)}")
        axes.set_xlabel("Bits per distinct k-mer")
        axes.set_xticks(SWEEP_BITS, map(str, SWEEP_BITS))
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_formatter("{x:g}%")
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    panels[0].set_ylabel("Random k-mers that hit")
    figure.savefig(folder / "false-positives.png", dpi=110)
