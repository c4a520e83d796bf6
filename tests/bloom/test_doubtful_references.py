"""References that are not what their user thinks get a warning or a refusal."""

import io

import pytest

from sbf_dask import Alphabet, Config, InputError
from sbf_dask.cli.main import commands
from tests.small_job import GENOME


def test_qualities_are_not_taken_for_protein(small_filter):
    wrapped = b"@r\n%s\n+\n%s\n\n" % ((b"ACGT" * 10 + b"\n") * 2, b"I" * 40 + b"\n" + b"F" * 40)
    assert small_filter.insert_fastx(io.BytesIO(wrapped * 20)).kmers == 20 * 50


def test_references_that_give_too_little_get_a_warning(small_filter, tmp_path, caplog):
    (tmp_path / "adapter.fa").write_text(">adapter\nAGATCGGAAGAGC\n")
    (tmp_path / "numbered.fa").write_text(f">n\n{GENOME[:60]}7{GENOME[60:120]}\n")
    small_filter.insert_fastx(["ref.fa", "adapter.fa", "numbered.fa"])
    Config(alphabet=Alphabet("ACGT"))
    digits, short, barren, strands = caplog.messages
    assert short.startswith("adapter.fa: 1 record gives no k-mer") and "by chance" in short
    assert digits.startswith("numbered.fa: its sequence has digits")
    assert barren == "adapter.fa: it gave no k-mers to insert"
    assert "one strand only" in strands


@pytest.mark.parametrize("line", ["{start:>9} {bases}\n", "     {bases} {stop:>9}\r\n"])
@pytest.mark.parametrize("command", ["build", "index", "collect"])
def test_a_reference_with_position_numbers_is_refused(tmp_path, line, command):
    rows = (
        line.format(start=at + 1, stop=at + 60, bases=GENOME[at : at + 60].lower())
        for at in range(0, 600, 60)
    )
    (tmp_path / "numbered.fa").write_text(">n\n" + "".join(rows))
    words = [command, str(tmp_path / "numbered.fa"), "-o", str(tmp_path / "out")]
    with pytest.raises(InputError, match="position numbers"):
        commands.main(words, standalone_mode=False)
    assert not (tmp_path / "out").exists()
