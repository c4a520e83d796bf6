"""What the kernels that assign reads to references take and give, on either back end.

A fragment is a read, a pair, or a stretch of a read that an earlier round left over. Its class is
its best references. Kin are the references of one species, and others that are as alike.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sbf_dask.backends.base import Array
from sbf_dask.backends.collection import Found

# The columns of `Fragments.reads`. In the place of KMERS, a stretch has 1 + the kin whose bases
# it was counted as, or 0.
FIRST_SEED, STOP_SEED, START, LENGTH, KMERS = range(5)

# The columns of `Fragments.references`.
(
    STRIDE,
    SPAN,
    POINTS,
    CELL_BITS,  # the low bits of a place that its cell does not tell
    SAMPLING,
    SKIPPED_BITS,  # one minimizer in 2 to this power leaves sightings
    KIN,
    SPECIES,  # its place in the taxonomy, depth first
    LABEL,
) = range(9)

# The columns of `Calls.calls`. LOWEST and HIGHEST are of the ties' species. Each mate has hits.
MERIT, EVIDENCE, TIES, FIRST, LOWEST, HIGHEST, MATE_HITS = range(7)
CALL_WIDTH = 8
PROVEN = 1 << 31  # in a merit: the match has enough evidence, and is not repeats alone

# A class's key is a hash of its references, above these flags. For a long fragment the hash also
# has the bit length of its bases for each hit, so that those which hit seldom are summed apart.
UNPROVEN_CLASS = 1
FAINT_CLASS = 2  # one wrong base could have given all its hits
UNIQUE_CLASS = 4  # it matches one label only
CONTESTED_CLASS = 8  # one wrong base could have put another reference behind
DECISIVE_CLASS = 16  # they lead by as many k-mers as they lack, and as `DECISIVE_BASES` can spoil
WIDE_CLASS = 32  # over `MOST_TIES` kin tie, so the hash is of their lowest and highest species
LATER_CLASS = 64  # it is a stretch that another reference left over
CLASS_FLAG_BITS, CLASS_ID_SHIFT = 7, 28
DECISIVE_BASES, MOST_TIES = 8, 128

# The columns of `Traces.classes`: sums over fragments, at their first best reference. A trial is
# the base next to a k-mer that hits, and it fails if the reference has another. Sure ones have a
# good quality. FORETOLD is the failures that the qualities expect, in 256ths. WHOLE is all their
# bases, and BASES those that the reference claims.
FRAGMENTS, BASES, HITS, TRIALS, FAILURES, SURE_TRIALS, SURE_FAILURES, FORETOLD, WHOLE = range(9)
# After them come a member, the members' lowest and highest species, their number, and a fragment.
SUMS = 9

# The columns of `Traces.tallies`, seen as uint32: the fragments that match a reference, those in
# which it is close behind, and those for which it is a best one. Those whose best ones are all its
# kin are its kindred, and have sums as a class's, from FRAGMENTS to FAILURES.
MATCHING, CLOSE, BEST, KINDRED = range(4)

# A word of `Traces.blocks` has 16 bits of each of these planes. Any match covers points. Hits of
# the reference's best fragments and of its kindred touch cells, and those of its kindred own them.
# Its kindred span them too, if they are long reads of which it claims three quarters.
COVERED, TOUCHED, OWNED, SPANNED = range(4)
BLOCK_CELLS = 256

# The fields of a sighting's key, from the top: a hash of the kin; 22 bits of the minimizer; a tag,
# which a fragment's mates and its copies share; the least and most bases of flank 1 in the k-mers
# that hit; each flank's variant; and 14 bits of the class.
KIN_SHIFT, SITE_SHIFT, TAG_SHIFT = 54, 32, 28
LEAST_SHIFT, MOST_SHIFT, VARIANT_SHIFTS = 24, 20, (17, 14)
# A tag is made of two bases of each mate, so that an error seldom parts a duplicate from its
# original. They lie beyond the first, which transposases choose and sequencers often miss.
TAG_PLACE = 12
LONE = 4  # in a variant: the next two bases agree, so it is no insertion or deletion
NOISY_BITS = 4  # noisy reads leave few sightings, so they skip this many bits fewer

TAKEN = 1 << 63  # is set in every key of a table
MOST_TRIES = 128

REACH = 250  # a read covers its reference this far from a hit
CLAIM = 400  # and its bases count this far, times the sampling
LONG_READ, SHORT_REFERENCE = 500, 4096  # either lets a read hold several references
LARGE_GENOME = 500_000  # bases; one that has conserved genes, and that gains and loses others
LEAST_GAP, MOST_GAP_SEEDS = 150, 1024
SURE_QUALITY = 33 + 20


class HashTable(NamedTuple):
    """A hash table of uint64. Its last slot is for no key, and is taken if it has overflowed."""

    keys: Array
    rows: Array


class Traces(NamedTuple):
    """What fragments leave. No sum depends on their order, or on the tables' sizes."""

    classes: HashTable
    gaps: HashTable  # stretches for the next round, as `Fragments.reads`, by their first seed
    tallies: HashTable  # by reference
    blocks: HashTable  # by 16 times the reference, plus the number of the block
    sightings: (
        HashTable  # how reads went on at some minimizers: a count, and the sum of their classes
    )


WIDTHS = {"classes": 14, "gaps": 4, "tallies": 4, "blocks": 16, "sightings": 2}


class JoinedReads(NamedTuple):
    """The reads of one file, or of one and then their mates of another, in one text."""

    starts: Array  # with the end
    lengths: Array
    kmers: Array
    sides: int


class Fragments(NamedTuple):
    """Fragments with all that is needed to score them. Both mates' texts count as one."""

    reads: Array  # int64 rows, in which mates alternate
    mates: int
    shapes: Array
    positions: Array
    found: Found
    references: Array  # int32 rows
    size_bits: int  # log2 of the bases that the collection keeps
    least_evidence: int
    letters: Array
    qualities: Array  # at the letters' positions; empty if there are none
    is_later: bool = False


class Calls(NamedTuple):
    """By fragment. They begin as zeros, and stay so for one that matches nothing."""

    calls: Array  # uint32 rows
    classes: Array


class AssigningKernels(Protocol):
    """The operations for one `Config`. On a GPU they are queued on the current stream."""

    def list_reads(self, reads: JoinedReads, positions: Array) -> tuple[Array, Array]:
        """`Fragments.reads` for the seeds at these positions, and `Sums.totals`."""

    def pack(self, tables: Sequence[HashTable]) -> list[Array | None]:
        """Each table's keys with their rows after them, in no order; None if it overflowed."""

    def assign(self, fragments: Fragments, calls: Calls, marks: Traces) -> None: ...

    def list_members(
        self, fragments: Fragments, calls: Calls, chosen: Array, firsts: Array, members: Array
    ) -> None:
        """Fill `members` with the best references of each chosen fragment, from `firsts` on."""
