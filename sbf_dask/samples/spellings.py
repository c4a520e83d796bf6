"""How sequencers, archives and people spell mates, lanes, batches and samples in names.

A word stands between `.`, `_` or `-`. In a lane's stem, `*` stands for a mate mark.
"""

import re


def _words(pattern: str) -> str:
    return rf"(?<![^._/-])(?:{pattern})(?![^._/-])"


def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_DIRECTIONS = "f|fw|fwd|for|forward|left|r|rv|rev|reverse|right"
_BATCHES = "lane|part|batch|chunk|split"
_LANE_NUMBER = r"0?\d\d?"  # a longer number after an L is a laboratory's
_BARCODES = "barcode|bc|ionxpress|ioncode"
_SAMPLES = "sample|patient|donor|subject|mouse|animal|isolate|strain|case|control|rep|well|day"

# Mates: `x_R1`, `x_1P`, `x.read1`, `x_fwd`, and `x1`.
MATE_MARK = _compiled(
    "("
    + _words(rf"(?:[ri]|(?:read|mate|end|pe)[._-]?)?[0-4]p?|{_DIRECTIONS}")
    + r"|(?:(?<![SED]R)(?-i:R)|(?<=[a-z]{2}))[0-4](?![^._-]))"
)
MATE_FOLDER = _compiled(rf"(?:r|reads?|mates?)[._-]?[12]|{_DIRECTIONS}")
BAM = _compiled(r"\.(u?bam|cram|sam(\.gz)?)$")
# bcl2fastq and BCL Convert write NAME_S1_L001_R1_001; people keep any part of that, or add to it.
ILLUMINA_READ = re.compile(r"(?:.+[._-])?(?P<read>R[1-4]|I[12])(?P<batch>_\d{3})?(?:[._-]\D.*)?")
ILLUMINA_END = re.compile(rf"(_S\d+)?(_L{_LANE_NUMBER})?[._-]?$")
ILLUMINA_SAMPLE = re.compile(rf"(?P<name>.+)_S(?P<number>\d+)(_L{_LANE_NUMBER})?[._-]\*")
ORPHANS = _compiled(
    "(?<=.)" + _words("unpaired|unmatched|singles?|singletons?|orphans?|[12]u") + r"(?!.*_S\d)"
)
# What a number counts, if it follows one of these.
COUNTED = _compiled(rf"(?<![^._/-])(?:(?:{_BATCHES})[._-]?|{_SAMPLES}|run|barcode|bc|[SED]RR)$")

# Lanes and batches.
LANE = re.compile(rf"([._-]L{_LANE_NUMBER})?[._-]?$")
FULL_LANE = re.compile(r"_L00\d$")
BATCH = _compiled(
    _words(rf"L[._-]?{_LANE_NUMBER}|(?:{_BATCHES})[._-]?\d+") + r"|(?<=\*_)\d{3}(?![^._-])"
)
# A long code, as of a flow cell, a library or a date, or a word for one more sequencing.
SEQUENCING = re.compile(
    _words(
        r"(?=[^._-]*\d)[A-Z0-9]{8,}|[A-Z]{9,10}|m\d{5}[a-z]?"
        r"|(?i:(?:fc|flowcell|lib|library|run|seq)(?:\d+|[a-z])?|rerun|reseq|topup)"
    )
)
NUMBER = re.compile(r"(?<=[._])\d+$|(?<=_runid_).+")
# In a folder that is given as one sample, more can count batches, if it starts at 0, 1 or `a`.
LOOSE_BATCH = re.compile(_words(r"run\d+|(?:(?:file|reads?|f|r)?\d+|(?:xa)?[a-z])$"))
FIRST_BATCH = re.compile(r"run0*1|(?<!\d)0*[01]$|a$")
SMALL_NUMBER = re.compile(r"(?<!\d)\d\d?$")
# A batch's number, in any MinKNOW's names. Eight digits alone are more likely a date or a patient.
AFTER_RUN_ID = re.compile(r"_(?:[0-9a-f]{40}|(?!\d{8})[0-9a-f]{8})_\d+$")
NANOPORE_BATCH = re.compile(
    r"(?:.+_(?:pass|fail|skip)_(?P<alias>.+?)(?:_[0-9a-f]{8}){0,2}|(?:fastq|bam)_runid_.+)_\d+"
)

# Samples.
BARCODE = re.compile(_words(r"barcode\d+|unclassified"))
# MGI's FLOWCELL_L01_BARCODE and PacBio's MOVIE.hifi_reads.BARCODE have a file for each sample.
WHOLE_NAME = re.compile(r"^[^_]+_L0\d_[^*_.]*\d|.*\.(?:hifi|fail)_reads.*")
LABEL = re.compile(
    _words(rf"(?i:(?:{_SAMPLES}|{_BARCODES})[._-]?\d+)|[SED]RR\d+|[A-KM-P]\d\d?|unclassified")
    + rf"|{WHOLE_NAME.pattern}"
)
# As `gut` and `skin` do in `P1/P1_gut` and `P1/P1_skin`; a flow cell or a library is a code.
ORDINARY_WORD = re.compile(_words("[A-Z]?[a-z]{2,}"))
NANOPORE_FOLDER = re.compile(r"((fastq|bam)_)?(pass|fail)")
# These hold a run's files, whichever samples they are of.
RUN_FOLDER = _compiled(
    r"L0\d+|20\d\d-?[01]\d-?[0-3]\d|(?:(?:sample|patient|fastq|fq|bam|raw|data|hifi|read|run|plate)s?[._-]?)+"
)
