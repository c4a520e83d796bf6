"""Generated sequences for the exact index's tests."""

import numpy as np

_COMPLEMENT = str.maketrans("ACGT", "TGCA")


def random_dna(length, seed=0):
    return np.random.default_rng(seed).choice(list(b"ACGT"), length).astype("u1").tobytes().decode()


def reverse_complement(sequence):
    return sequence.translate(_COMPLEMENT)[::-1]


def repeated(unit, length):
    return (unit * (length // len(unit) + 1))[:length]


def mutated(sequence, rate, seed=0):
    """With substitutions at `rate`."""
    random, letters = np.random.default_rng(seed), list(sequence)
    for position in np.flatnonzero(random.random(len(letters)) < rate):
        letters[position] = random.choice([base for base in "ACGT" if base != letters[position]])
    return "".join(letters)


def fibonacci(length):
    shorter, longer = "A", "AC"
    while len(longer) < length:
        shorter, longer = longer, longer + shorter
    return longer[:length]


def n_rich(length):
    random = np.random.default_rng(2)
    runs = [random_dna(size, size) + "N" * gap for size, gap in random.geometric(0.1, (300, 2))]
    return repeated("N" * 700 + "".join(runs), length)


HOSTILE = {
    "random": random_dna,
    "one letter": lambda length: "A" * length,
    "run inside": lambda length: "C" + "T" * (length // 2) + "G" + "A" * (length // 2) + "T",
    "period 2": lambda length: repeated("AC", length),
    "period 256": lambda length: repeated(random_dna(256), length),
    "tandem": lambda length: repeated(random_dna(171), length),
    "satellite": lambda length: mutated(repeated(random_dna(171), length), 0.002),
    "fibonacci": fibonacci,
    "duplicated": lambda length: random_dna(length // 2) * 2,
    "n rich": n_rich,
}
