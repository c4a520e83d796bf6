"""How often the filter and the per-read call are wrong, on real genomes and reads.

Simulated reads are seeded and both back ends give the same bits, so no figure depends on the
hardware. `scale` shrinks the host genome and the numbers of reads.
"""

import io

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from xopen import xopen

from benchmarks.suite import require, table
from sbf_dask import Call, Config, Filter, screen

DEFAULT = Config()
DEFAULT_CALL = Call()
STRICT_CALL = Call(min_fraction=0.5)
K = DEFAULT.k
LETTERS = np.frombuffer(b"ACGTN", np.uint8)  # a base's complement has 3 minus its code
INVALID = 4
BATCH_BASES = 30_000_000

# Origin, length, substitution rate, and the number of reads at scale 1.
READS = [
    ("chrX", 150, 0.01, 1_000_000),
    ("chrX", 150, 0.05, 1_000_000),
    ("chrX", 50, 0.01, 1_000_000),
    ("chrX", 35, 0.01, 1_000_000),
    ("chrX", 1_000, 0.10, 50_000),
    ("chrX", 10_000, 0.10, 5_000),
    ("Random", 35, 0, 10_000_000),
    ("Random", 150, 0, 20_000_000),
    ("Random", 1_000, 0, 1_000_000),
    ("Random", 10_000, 0, 100_000),
    ("E. coli", 150, 0, 4_000_000),
    ("E. coli", 10_000, 0, 10_000),
]
SWEEP_BITS = (8, 12, 16, 24, 32, 48)
SWEEP_S = (31, 30, 28, 24)
SWEEP_M = (16, 19, 21, 25)
SWEEP_K = (21, 25, 28, 31)
REAL_READS = {
    "SARS-CoV-2, Illumina pairs": ("sars_cov_2_illumina_R1", "sars_cov_2_illumina_R2"),
    "SARS-CoV-2, Nanopore reads": ("sars_cov_2_nanopore",),
    "Human RNA-seq, Illumina pairs": ("human_rnaseq_illumina_R1", "human_rnaseq_illumina_R2"),
}


def read_genome(path):
    """Base codes, with an invalid one between records."""
    with xopen(path, "rb") as file:
        records = (b"\n" + file.read()).split(b"\n>")[1:]
    text = b"N".join(b"".join(record.partition(b"\n")[2].split()) for record in records)
    codes = np.full(256, INVALID, np.uint8)
    codes[LETTERS[:INVALID]] = range(INVALID)
    return codes[np.frombuffer(text.upper(), np.uint8)]


def substituted(rng, codes, rate):
    errors = (rng.random(codes.shape, np.float32) < rate) & (codes != INVALID)
    changed = codes.copy()
    changed[errors] = (codes[errors] + rng.integers(1, 4, errors.sum())) % 4
    return changed


def draw_reads(rng, genome, count, length):
    """Rows of codes: from either strand of `genome` where it has no N, or random without one."""
    if genome is None:
        return rng.integers(0, 4, (count, length), np.uint8)
    windows, reads = sliding_window_view(genome, length), np.empty((0, length), np.uint8)
    while len(reads) < count:
        drawn = windows[rng.integers(0, len(windows), count - len(reads))]
        reads = np.concatenate([reads, drawn[drawn.max(axis=1) != INVALID]])
    reads[1::2] = 3 - reads[1::2, ::-1]
    return reads


def matched_share(bloom, genome, length, rate, count, call=DEFAULT_CALL):
    """Of `count` reads from `draw_reads`, with substitutions at `rate`."""
    rng, batch, matched = np.random.default_rng([length, count]), BATCH_BASES // length, 0
    for first in range(0, count, batch):
        reads = draw_reads(rng, genome, min(batch, count - first), length)
        letters = LETTERS[substituted(rng, reads, rate) if rate else reads].ravel()
        starts = np.arange(len(reads)) * length
        counts = bloom.query_records(letters, np.column_stack([starts, starts + length]))
        matched += int(call.matched(np.stack([*vars(counts).values()])).sum())
    return matched / count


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


def fasta_of(codes):
    return io.BytesIO(b">genome\n" + LETTERS[codes].tobytes())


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
        self.default = self.build()

    def scaled(self, count):
        return max(int(count * self.setup.scale), 1)

    def build(self, config=DEFAULT, **options):
        return Filter.from_fastx(self.path, config, self.setup.backend, **options)

    def build_sized(self, config, bits):
        bloom = Filter(config, bits, self.setup.backend)
        bloom.insert_fastx(self.path)
        return bloom

    def reads(self):
        genomes, rows = {"chrX": self.host, "E. coli": self.foreign, "Random": None}, []
        for origin, length, rate, count in READS:
            read = {"length": length, "rate": rate, "count": self.scaled(count)}
            share = matched_share(self.default, genomes[origin], **read)
            rows.append({"origin": origin, **read, "matched": share})
        return rows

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
        for divergence in (0, 0.01, 0.05, 0.10):
            target = substituted(np.random.default_rng(3), stretch, divergence)
            spared = self.build(exclude=fasta_of(target))
            target_kmers = canonical_kmers(target)
            kept = (self.host_kmers >= 0) & ~ExactSet(target_kmers).holds(self.host_kmers)
            require(hit_flags(spared, self.host)[kept].all(), "exclusion drops other k-mers")
            hits, shared = hit_flags(spared, target), self.exact.holds(target_kmers)
            reads = (150, 0.01, self.scaled(200_000))
            rows.append(
                {
                    "divergence": divergence,
                    "kmers": float(hits[shared].mean()),
                    "findere": float((hits & self.smers_remain(kept, target))[shared].mean()),
                    "reads_before": matched_share(self.default, target, *reads),
                    "reads": matched_share(spared, target, *reads),
                    "strict_reads": matched_share(spared, target, *reads, STRICT_CALL),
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
            "noisy_reads": matched_share(bloom, self.host, 150, 0.05, few),
            "short_reads": matched_share(bloom, self.host, 50, 0.01, few),
            "random_reads": matched_share(bloom, None, 150, 0, many),
            "foreign_reads": matched_share(bloom, self.foreign, 150, 0, many),
        }


def real_reads(setup):
    reference, results = setup.data / "refs/sars_cov_2.fa.gz", {}
    for build, is_masked in (("default", False), ("masked", True)):
        virus = Filter.from_fastx(reference, backend=setup.backend, mask_low_complexity=is_masked)
        for label, names in REAL_READS.items():
            summary = screen(virus, *(setup.data / f"reads/{name}.fq.gz" for name in names))
            row = results.setdefault(label, {"count": summary.records // len(names)})
            row[build] = summary.matched_records // len(names)
    return results


def run(setup):
    if not (setup.host_genome and setup.data):
        raise SystemExit("the accuracy suite needs --host-genome and --data")
    study = Study(setup)
    return {
        "distinct_kmers": len(study.exact.kmers),
        "filter_bytes": study.default.filter_bits // 8,
        "reads": study.reads(),
        "real_reads": real_reads(setup),
        "kmers": study.kmers(),
        "exclusion": study.exclusion(),
        "sizes": study.sizes(),
        "lengths": study.lengths(),
    }


def percent(share):
    """Two decimals, or more where that would be under three significant digits."""
    digits = 2 if share == 0 else max(2, -int(np.floor(np.log10(share))))
    return f"{100 * share:.{digits}f}%"


def call_cells(row):
    found = [percent(row["noisy_reads"]), percent(row["short_reads"])]
    return [*found, f"{1e6 * row['random_reads']:,.0f}", f"{1e6 * row['foreign_reads']:,.0f}"]


def tables(results):
    reads, kmers = results["reads"], results["kmers"]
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
        "accuracy-found": table(
            ["Bases", "Substitutions", "Reads", "Found"],
            [
                [f"{r['length']:,}", f"{r['rate']:.0%}", f"{r['count']:,}", percent(r["matched"])]
                for r in reads
                if r["origin"] == "chrX"
            ],
        ),
        "accuracy-false": table(
            ["Origin", "Bases", "Reads", "Matched", "Per million"],
            [
                [
                    *(r["origin"], f"{r['length']:,}", f"{r['count']:,}"),
                    *(round(r["matched"] * r["count"]), f"{1e6 * r['matched']:.1f}"),
                ]
                for r in reads
                if r["origin"] != "chrX"
            ],
        ),
        "accuracy-real": table(
            ["Reads", "Total", "Matched", "With `--mask-low-complexity`"],
            [
                [label, f"{r['count']:,}"]
                + [f"{r[key]:,} ({r[key] / r['count']:.2%})" for key in ("default", "masked")]
                for label, r in results["real_reads"].items()
            ],
        ),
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
