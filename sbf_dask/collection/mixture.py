"""Which references a sample's reads call for, and how the reads that they share divide.

A read's true source has every k-mer of it that has no error, so it is among the read's best
references unless an error flips a base to a relative's. A reference is chosen if it explains reads
that the chosen others do not, beyond what such flips account for.

References are numbered here among those that any read matches.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sbf_dask.backends import assigning as layout
from sbf_dask.backends.assigning import BASES, FAILURES, FRAGMENTS, TRIALS
from sbf_dask.collection.sets import Sets, sums_by
from sbf_dask.collection.tally import Classes
from sbf_dask.system.threads import in_thread

# Rows of fragments, after the columns of `Classes.sums`.
CONTESTED, FAINT, DECISIVE, LATER = range(layout.SUMS, layout.SUMS + 4)

_TESTED = [FRAGMENTS, CONTESTED, FAINT, DECISIVE]
_SIGNIFICANT = 8.0  # a log likelihood ratio, which chance reaches about once in 30,000 tries
_CAUTION, _LEAST_FLIP = 2.0, 1e-3  # errors and variants are both transitions more often than not
_COPYING_ERRORS = 1e-4  # these are in both mates where they overlap, and so count twice
_HIDDEN_FLIPS = 3  # in a sampled seed, for each variant that leaves the loser a k-mer
_EXCESS = 1.5  # a reference within a chosen one must be this much deeper to be chosen too
_MAIN_SHARE = 0.8
_PRIOR_TRIALS = 10_000
_ROUNDS, _STEPS, _TOLERANCE = 5, 200, 3e-4
_PICKS = 32  # that a kin makes one at a time


@dataclass(frozen=True)
class Matched:
    """The references that any read matches."""

    numbers: np.ndarray  # in the collection, ascending
    tallies: np.ndarray  # a row for each column of `Traces.tallies`
    traits: np.ndarray  # and for each of `Fragments.references`
    kin: np.ndarray  # numbered from 0 among these
    distinct: np.ndarray  # bases, about: a second copy ties with the first, and tells nothing

    def __len__(self) -> int:
        return len(self.numbers)

    def local(self, references: np.ndarray) -> np.ndarray:
        places = np.empty(self.numbers.max(initial=0) + 1, np.intp)
        places[self.numbers] = np.arange(len(self))
        return places.take(references)

    def by_kin(self, values: np.ndarray) -> np.ndarray:
        """For each reference, the sum of its kin's values."""
        return sums_by(self.kin, values, len(self))[self.kin]

    def kin_of(self, sets: Sets) -> np.ndarray:
        """For each set, the kin of all its members, or -1 if they are of several."""
        own = self.kin[sets.members]
        kin = own[sets.firsts]
        kin[sets.owners[own != kin[sets.owners]]] = -1
        return kin


class Groups(NamedTuple):
    """The classes that are neither plain repeats nor strays, with those of one hash as one."""

    keys: np.ndarray  # ascending, without flags
    sets: Sets
    sums: np.ndarray  # a column for each
    kin: np.ndarray  # of all its members, or -1
    kin_sums: np.ndarray  # by reference: the sums of the groups of its kin

    @classmethod
    def of(
        cls, classes: Classes, members: Sets, matched: Matched, is_stray: np.ndarray
    ) -> "Groups":
        proven = np.flatnonzero((classes.keys & layout.UNPROVEN_CLASS == 0) & ~is_stray)
        keys = classes.keys[proven]
        is_first = np.diff(keys >> layout.CLASS_FLAG_BITS, prepend=np.uint64(0)) != 0
        firsts, owners = proven[is_first], np.cumsum(is_first) - 1

        def summed() -> np.ndarray:
            sums, is_contested = (
                classes.sums.take(proven, axis=0).T,
                keys & layout.CONTESTED_CLASS > 0,
            )
            is_faint = ~is_contested & (keys & layout.FAINT_CLASS > 0)
            others = (keys & flag > 0 for flag in (layout.DECISIVE_CLASS, layout.LATER_CLASS))
            rows = [*sums, *(sums[FRAGMENTS] * each for each in (is_contested, is_faint, *others))]
            return np.array([sums_by(owners, row, len(firsts)) for row in rows])

        summing, sets = in_thread(summed), members.take(firsts)
        kin, sums = matched.kin_of(sets), summing.result()
        kin_sums = np.array(
            [sums_by(kin + 1, row, len(matched) + 1)[matched.kin + 1] for row in sums]
        )
        return cls(keys[is_first] >> layout.CLASS_FLAG_BITS, sets, sums, kin, kin_sums)


def listed(classes: Classes, matched: Matched) -> Sets:
    """Each class's members. A wide class gets all that it could have."""
    sizes, members = classes.sizes.copy(), matched.local(classes.members)
    wide = np.flatnonzero(sizes == 0)
    if not len(wide):
        return Sets(sizes, members, len(matched))
    species, extra = matched.traits[layout.SPECIES], []
    for number, example in zip(wide, matched.local(classes.examples[wide]), strict=True):
        may_be = (matched.kin == matched.kin[example]) & (classes.lowest[number] <= species)
        may_be &= species <= classes.highest[number]
        if not classes.keys[number] & layout.UNPROVEN_CLASS:
            may_be &= matched.tallies[layout.BEST] > 0
        extra.append(np.flatnonzero(may_be))
    sizes[wide] = [*map(len, extra)]
    places = np.repeat(np.cumsum(classes.sizes)[wide], sizes[wide])
    return Sets(sizes, np.insert(members, places, np.concatenate(extra)), len(matched))


class Shares(NamedTuple):
    """By reference, but for three."""

    is_chosen: np.ndarray
    fragments: np.ndarray  # apportioned
    bases: np.ndarray
    soles: np.ndarray  # by group: its only chosen member, or -1
    mains: np.ndarray  # by group: the member that has nearly all of its fragments, or -1
    masks: np.ndarray  # by group: the bits of its chosen members
    bits: np.ndarray  # of a chosen one, which are distinct among the first 64 of a kin
    twins: np.ndarray  # the chosen one that no reads tell it from, which may be itself; or -1


def apportion(groups: Groups, matched: Matched) -> Shares:
    sets, sums = groups.sets, groups.sums
    # One wrong base in three spells a given other one.
    own = groups.kin_sums
    usual = sums[FAILURES].sum() / max(sums[TRIALS].sum(), 1)
    flips = np.minimum((own[FAILURES] + _PRIOR_TRIALS * usual) / (own[TRIALS] + _PRIOR_TRIALS), 0.3)
    flips /= 3
    choice = _Choice(groups, matched, flips)
    is_chosen = choice.run()

    twins = in_thread(choice.twins)
    leaders = sets.by_set(is_chosen)
    reduced = in_thread(lambda: sets.among(is_chosen))
    amounts = _without_flips(sets, sums, is_chosen, leaders, flips * matched.tallies[layout.CLOSE])
    fewer, numbers = reduced.result()
    fragments, bases = (sums_by(numbers + 1, each, len(fewer) + 1)[1:] for each in amounts)
    shares = _divide(fewer, fragments, bases, is_chosen / matched.distinct)
    unled = np.flatnonzero(leaders == 0)
    rest = sets.take(unled)
    fragments, bases = (
        share + rest.by_reference(each[unled] / rest.sizes)
        for share, each in zip(shares, amounts, strict=True)
    )
    soles = np.append(np.where(fewer.sizes == 1, fewer.members[fewer.firsts], -1), -1)[numbers]
    densities = shares[0] / matched.distinct
    is_main = densities[fewer.members] >= _MAIN_SHARE * fewer.by_set(densities)[fewer.owners]
    mains = np.full(len(fewer) + 1, -1)
    mains[fewer.owners[is_main]] = fewer.members[is_main]
    bits, chosen = np.zeros(len(matched), np.uint64), np.flatnonzero(is_chosen)
    chosen = chosen[np.argsort(matched.kin[chosen], kind="stable")]
    bits[chosen] = np.uint64(1) << np.arange(len(chosen), dtype=np.uint64) % np.uint64(64)
    masks = np.append(np.bitwise_or.reduceat(bits[fewer.members], fewer.firsts), np.uint64(0))
    return Shares(
        is_chosen=is_chosen,
        fragments=fragments,
        bases=bases,
        soles=soles,
        mains=mains[numbers],
        masks=masks[numbers],
        bits=bits,
        twins=twins.result(),
    )


def _without_flips(
    sets: Sets, sums: np.ndarray, is_chosen: np.ndarray, leaders: np.ndarray, flipped: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each set's fragments and bases, less those that flips have won for it.

    For a chosen reference that is as many as are expected, and for any other all that it could be.
    Their bases go to the sets that the reference shares with chosen ones.
    """
    fragments, bases = sums[FRAGMENTS].copy(), sums[BASES].copy()
    length = sums[BASES] / np.maximum(sums[FRAGMENTS], 1)
    for own, members in ((0, ~is_chosen), (1, is_chosen)):
        losing = np.flatnonzero((leaders == own) & (sums[CONTESTED] > 0))
        if not len(losing):
            continue
        losers, contested = sets.take(losing), sums[CONTESTED, losing]
        shared = sums[FRAGMENTS] * (leaders > own)
        partners = members * sets.by_reference(shared)
        share = 1.0 * (partners > 0)
        if own:
            share *= np.minimum(flipped / np.maximum(losers.by_reference(contested), 1), 0.9)
        lost_each = contested / np.maximum(losers.by_set(partners > 0), 1)
        lost = lost_each * losers.by_set(share)
        owed = share * losers.by_reference(lost_each * length[losing])
        fragments[losing] -= lost
        bases[losing] -= lost * length[losing]
        bases += shared * sets.by_set(owed / np.maximum(partners, 1))
    return np.maximum(fragments, 0), np.maximum(bases, 0)


class _Choice:
    """Each kin takes the reference that explains most of what is left, until none is needed. Then
    those that have become spare are dropped."""

    def __init__(self, groups: Groups, matched: Matched, flips: np.ndarray) -> None:
        self._sets, self._matched = groups.sets, matched
        self._sums = groups.sums[_TESTED]
        self._matching, close, self._best = matched.tallies[: layout.BEST + 1]
        self._flips = np.maximum(_CAUTION * flips, _LEAST_FLIP)
        # The fragments that one flip, and two, would win for each reference.
        self._once = self._flips * close
        self._unseen = _HIDDEN_FLIPS * close * (matched.traits[layout.SAMPLING] > 1)
        behind = np.maximum(self._matching - self._best, 0)
        self._twice = np.maximum(self._flips**2, _COPYING_ERRORS) * behind
        # What no other reference explains counts whichever others are chosen.
        alone = np.flatnonzero(self._sets.sizes == 1)
        self._is_certain = self._is_needed(self._sums_of(self._sets.take(alone), alone))
        self._is_chosen = self._is_certain.copy()

    def run(self) -> np.ndarray:
        self._add_needed()
        if self._drop_spare():
            self._add_needed()
        self._add_deeper()
        return self._is_chosen

    def _sums_of(self, sets: Sets, numbers: np.ndarray) -> np.ndarray:
        return sets.each_by_reference([row.take(numbers) for row in self._sums])

    def _is_needed(self, sums: np.ndarray, which: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """Given the fragments that only these references would explain.

        Flips never win a decisive one, so a single contig or accurate long read is enough.
        """
        total, contested, faint, decisive = sums
        others = np.maximum(self._matching[which] - total, 0) + self._unseen[which]
        surprise = _surprise(contested, self._once[which])
        surprise += _surprise(faint, self._flips[which] * others)
        surprise += _surprise(total - contested - faint, self._twice[which])
        return (surprise >= _SIGNIFICANT) | (decisive > 0)

    def _add_needed(self) -> None:
        """A kin that goes on needing more, as a mosaic of thousands does, takes several a turn."""
        matched, numbers = self._matched, np.flatnonzero(self._sets.by_set(self._is_chosen) == 0)
        unled, turn = self._sets.take(numbers), 0
        while len(needed := np.flatnonzero(self._is_needed(sums := self._sums_of(unled, numbers)))):
            ranks = matched.distinct, -self._best, -sums[0], matched.kin
            needed = needed[np.lexsort([each[needed] for each in ranks])]
            kin = matched.kin[needed]
            is_picked = np.arange(len(kin)) - np.searchsorted(kin, kin) <= max(turn - _PICKS, 0)
            self._is_chosen[needed[is_picked]] = True
            is_waiting = np.zeros(len(matched), np.bool_)
            is_waiting[needed[~is_picked]] = True
            left = np.flatnonzero(
                (unled.by_set(self._is_chosen) == 0) & (unled.by_set(is_waiting) > 0)
            )
            unled, numbers, turn = unled.take(left), numbers[left], turn + 1

    def _drop_spare(self) -> bool:
        """The weakest go first, and each that goes may make another needed."""
        if (self._is_chosen == self._is_certain).all():
            return False
        sets, is_chosen = self._sets, self._is_chosen
        alone = np.flatnonzero(sets.by_set(is_chosen) == 1)
        is_spare = (
            is_chosen & ~self._is_certain & ~self._is_needed(self._sums_of(sets.take(alone), alone))
        )
        numbers = np.flatnonzero(sets.by_set(is_chosen & ~is_spare) == 0)
        fewer, places = sets.take(numbers).among(is_spare)
        sums = np.array(
            [sums_by(places + 1, row[numbers], len(fewer) + 1)[1:] for row in self._sums]
        )
        leaders, spare = fewer.sizes.copy(), np.flatnonzero(is_spare)
        order = np.argsort(fewer.members, kind="stable")
        bounds = np.searchsorted(fewer.members[order], np.arange(len(self._matched) + 1))
        for reference in spare[np.lexsort((-self._matched.distinct[spare], self._best[spare]))]:
            own = fewer.owners[order[bounds[reference] : bounds[reference + 1]]]
            if not self._is_needed(sums[:, own[leaders[own] == 1]].sum(axis=1), reference):
                is_chosen[reference] = False
                leaders[own] -= 1
        return bool(len(spare))

    def _add_deeper(self) -> None:
        """A reference that is a part of a chosen one has no reads of its own, but it has more."""
        if (self._is_chosen == (self._best > 0)).all():
            return
        sets, matched, fragments = self._sets, self._matched, self._sums[0]
        best = sets.by_reference(fragments)
        for _ in range(_ROUNDS):
            density = sets.by_set(self._is_chosen * best / matched.distinct)
            expected, unled = sets.each_by_reference(
                [fragments * density, fragments * (density == 0)]
            )
            expected *= matched.distinct / np.maximum(best, 1)
            is_deeper = _surprise(best, _EXCESS * expected) >= _SIGNIFICANT
            deeper = np.flatnonzero(is_deeper & (2 * unled < best) & ~self._is_chosen)
            if not len(deeper):
                return
            deeper = deeper[
                np.lexsort((matched.distinct[deeper], -best[deeper], matched.kin[deeper]))
            ]
            self._is_chosen[deeper[np.diff(matched.kin[deeper], prepend=-1) > 0]] = True

    def twins(self) -> np.ndarray:
        """A reference is a twin of a chosen one that would be spare if it were chosen as well."""
        sets, is_chosen, count = self._sets, self._is_chosen, len(self._matched)
        twins = np.where(is_chosen, np.arange(count), -1)
        led = np.flatnonzero(sets.by_set(is_chosen) == 1)
        sets, sums = sets.take(led), self._sums[:, led]
        leaders = sets.by_set(is_chosen * np.arange(count)).astype(np.intp)[sets.owners]
        alone = self._sums_of(sets, led)
        # Only a reference that is the best for most of a chosen one's reads can stand in for it.
        is_other = ~is_chosen[sets.members] & (2 * alone[0, sets.members] > alone[0, leaders])
        is_other &= 2 * self._best[sets.members] > self._best[leaders]
        rows = np.flatnonzero(is_other)
        pairs, inverse = np.unique(sets.members[rows] * count + leaders[rows], return_inverse=True)
        others, chosen = np.divmod(pairs, count)
        both = np.array([np.bincount(inverse, row[sets.owners[rows]], len(pairs)) for row in sums])
        is_twin = (2 * both[0] > alone[0, chosen]) & ~self._is_needed(
            alone[:, chosen] - both, chosen
        )
        is_twin &= (
            _surprise(self._best[chosen] - self._best[others], self._once[chosen]) < _SIGNIFICANT
        )
        twins[others[is_twin]] = chosen[is_twin]
        return twins


def _surprise(count: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The log likelihood ratio of a Poisson count that is above its mean, and else 0."""
    expected = np.maximum(expected, 0) + 1e-5
    count = np.maximum(count, expected)
    return count * np.log(count / expected) - count + expected


def _divide(
    sets: Sets, fragments: np.ndarray, bases: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest fragments and bases of each reference, by expectation maximisation."""
    alone, tied = np.flatnonzero(sets.sizes == 1), np.flatnonzero(sets.sizes > 1)
    own = [sets.take(alone).by_reference(each[alone]) for each in (fragments, bases)]
    ties = sets.take(tied)
    is_sharing = np.bincount(ties.members, minlength=sets.count) > 0
    sharing = np.flatnonzero(is_sharing)
    ties = Sets(ties.sizes, (np.cumsum(is_sharing) - 1)[ties.members], len(sharing))
    weights, least, shared = weights[sharing], own[0][sharing], fragments[tied]

    def won(estimate: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        densities = weights * estimate
        return densities * ties.by_reference(amounts / (ties.by_set(densities) + 1e-200))

    def step(estimate: np.ndarray) -> np.ndarray:
        return least + won(estimate, shared)

    # Close relatives make plain steps crawl, so each pair of steps is extrapolated (SQUAREM:
    # Varadhan and Roland, 2008).
    estimate = step(least + 1)
    for _ in range(_STEPS):
        once = step(estimate)
        twice = step(once)
        first, second, scale = once - estimate, twice - 2 * once + estimate, 1 / (twice + 1)
        stride = math.sqrt((first**2 * scale).sum() / max((second**2 * scale).sum(), 1e-200))
        stride = min(max(stride, 1.0), 1e4)
        ahead = np.clip(estimate + 2 * stride * first + stride**2 * second, twice / 4, 4 * twice)
        is_settled = (np.abs(ahead - estimate) <= _TOLERANCE * (ahead + 1)).all()
        estimate = step(ahead)
        if is_settled:
            break
    own[0][sharing] = estimate
    own[1][sharing] += won(estimate, bases[tied])
    return own[0], own[1]
