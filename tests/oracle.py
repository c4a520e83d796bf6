"""The filter and the file formats in plain Python: the independent answers of the tests."""

import random

WORD = 2**64


def encode(text, config):
    """A code per symbol, None for an invalid one."""
    letters, width = config.alphabet.letters, config.alphabet.symbol_width
    text = text.upper().replace("U", "T") if letters == "ACTG" else text.upper()
    symbols = [text[at : at + width] for at in range(0, len(text) - width + 1, width)]
    return [
        sum(letters.index(letter) * len(letters) ** i for i, letter in enumerate(reversed(symbol)))
        if set(symbol) <= set(letters)
        else None
        for symbol in symbols
    ]


def value(codes, config):
    strands = [codes, [code ^ 2 for code in reversed(codes)]][: 1 + config.canonical]
    bits = config.alphabet.symbol_bits
    return min(sum(code << bits * i for i, code in enumerate(strand)) for strand in strands)


def mers(codes, length, config):
    spans = (codes[at : at + length] for at in range(len(codes) - length + 1))
    return [None if None in span else value(span, config) for span in spans]


def order(mmer, config):
    if config.m * config.alphabet.symbol_bits <= 32:
        return (mmer * 0x9E3779B1 + 0x6A09E667) % 2**32
    return (mmer * 0x9E3779B97F4A7C15 + 0x6A09E667F3BCC909) % WORD


def shard_of(key, shards):
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % WORD
    key = (key ^ key >> 27) * 0x94D049BB133111EB % WORD
    return (key ^ key >> 31) * shards >> 64


def bits_of(smer, config):
    digest, bits = (smer * 0xD6E8FEB86659FD93 + 0xBB67AE8584CAA73B) % WORD >> 32, 0
    for _ in range(config.hashes // 4):
        digest = (digest * 0x85EBCA77 ^ digest * 0x85EBCA77 >> 32) % 2**32
        for word in range(4):
            bits |= 1 << 64 * word + (digest >> 8 * word & 63)
    return bits


def windows(text, config):
    """For each window: None if it is invalid, or its k-mer, its minimizer and its 256-bit mask."""
    codes, k = encode(text, config), config.k
    keys = [None if mmer is None else order(mmer, config) for mmer in mers(codes, config.m, config)]
    masks = [0 if smer is None else bits_of(smer, config) for smer in mers(codes, config.s, config)]
    for at, kmer in enumerate(mers(codes, k, config)):
        mask = 0
        for bits in masks[at : at + k - config.s + 1]:
            mask |= bits
        yield None if kmer is None else (kmer, min(keys[at : at + k - config.m + 1]), mask)


class Oracle:
    def __init__(self, config, shards):
        self.config, self.shards, self.bits = config, shards, {}

    def insert(self, text, leave_out=lambda kmer: False):
        kept = [each for each in windows(text, self.config) if each and not leave_out(each[0])]
        for _, key, mask in kept:
            shard = shard_of(key, self.shards)
            self.bits[shard] = self.bits.get(shard, 0) | mask
        return len(kept)

    def shard(self, key):
        return self.bits.get(shard_of(key, self.shards), 0)

    def contains(self, text):
        return [bool(w) and not w[2] & ~self.shard(w[1]) for w in windows(text, self.config)]

    def counts(self, text):
        """length, kmers, hits, covered, hit_shards, sparse_hits"""
        k, found = self.config.k, list(windows(text, self.config))
        keys = [each and each[1] for each in found]
        hits = [at for at, w in enumerate(found) if w and not w[2] & ~self.shard(w[1])]
        follows = sum(
            at - before <= min(k - 1, 32) and len(set(keys[before : at + 1])) == 1
            for before, at in zip(hits, hits[1:], strict=False)  # noqa: RUF007
        )
        covered = {at + i for at in hits for i in range(k)}
        return (
            *(len(text), len(found) - found.count(None), len(hits)),
            *(len(covered) * self.config.alphabet.symbol_width, len(hits) - follows),
            sum(self.shard(keys[at]).bit_count() <= 176 for at in hits),
        )

    def payload(self, first=0, count=None):
        shards = range(first, self.shards if count is None else first + count)
        return b"".join(self.bits.get(shard, 0).to_bytes(32, "little") for shard in shards)


def stored_payload(path):
    """The shards in a filter file, found as docs/formats.md says."""
    data = path.read_bytes()
    offset, size = int.from_bytes(data[12:16], "little"), int.from_bytes(data[16:24], "little")
    return data[offset : offset + size]


def random_text(seed, length, letters="ACGT"):
    return "".join(random.Random(seed).choices(letters, k=length))


def awkward_text(seed, length, letters="ACGT"):
    """Random stretches among repeats, lower case and letters of no alphabet."""
    rng, text = random.Random(seed), ""
    while len(text) < length:
        stretch = "".join(rng.choices(letters, k=rng.randrange(1, 400)))
        repeat = stretch[: rng.choice([1, 1, 2, 3, 7])] * rng.randrange(5, 90)
        text += rng.choice([stretch, stretch, stretch.lower(), repeat, "*" * rng.randrange(1, 4)])
    return text[:length]


def mutated(seed, text, rate, letters="ACGT"):
    rng = random.Random(seed)
    return "".join(rng.choice(letters) if rng.random() < rate else letter for letter in text)


def reverse_complement(text):
    return text[::-1].translate(str.maketrans("ACGTacgt", "TGCAtgca"))


def fasta(records, columns=60):
    """`records` are pairs of title and sequence."""
    return "".join(
        f">{title}\n"
        + "".join(text[at : at + columns] + "\n" for at in range(0, len(text), columns))
        for title, text in records
    ).encode()


def fastq(records):
    return "".join(f"@{title}\n{text}\n+\n{'I' * len(text)}\n" for title, text in records).encode()
