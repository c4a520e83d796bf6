"""Files and pipes that the caller has opened."""

import os
import threading
import time

import pytest

from sbf_dask import InputError
from tests.oracle import fastq
from tests.small_job import READS


def test_a_text_file_is_read_from_where_its_user_left_it(small_filter, tmp_path):
    (tmp_path / "é.fq").write_bytes(fastq(READS).replace(b"@r", "@é".encode()))
    with open("é.fq", encoding="utf-8") as file:
        for _ in range(4):
            next(file)
        assert small_filter.collect_report(file)["id"].to_pylist() == [
            f"é{i}" for i in range(1, 500)
        ]
    with pytest.raises(InputError, match="cannot read it"):
        small_filter.query_fastx(file)


def test_an_empty_non_blocking_pipe_has_not_ended(small_filter):
    source, sink = os.pipe()
    os.set_blocking(source, False)

    def write_late():
        time.sleep(0.3)
        with open(sink, "wb") as file:
            file.write(fastq(READS))

    threading.Thread(target=write_late).start()
    with open(source, "rb") as file:
        assert small_filter.query_fastx(file).records == len(READS)
