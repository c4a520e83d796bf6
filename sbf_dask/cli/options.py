"""Options that several commands share."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import fields
from functools import wraps
from typing import TYPE_CHECKING

import click

from sbf_dask.backends.evidence import DEFAULT_MIN_EVIDENCE
from sbf_dask.bloom.calling import Call
from sbf_dask.cli.session import JobOptions
from sbf_dask.engine.dask.layout import PLACEMENTS
from sbf_dask.staging import ChunkMemory

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Command = Callable[..., object]

# As Dask spells sizes. Importing its parser would slow every small job.
_SIZE = re.compile(r"(?P<number>.*[\d.])((?P<prefix>[kmgtp])(?P<binary>i)?)?b?")


class Size(click.ParamType):
    name = "size"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> int:
        spelled = _SIZE.fullmatch(str(value).replace(" ", "").lower())
        size = 0
        if spelled:
            power = "kmgtp".index(spelled["prefix"]) + 1 if spelled["prefix"] else 0
            with suppress(ValueError, OverflowError):
                size = int(
                    float(spelled["number"]) * (1024 if spelled["binary"] else 1000) ** power
                )
        if size <= 0:
            self.fail(f"{value!r} is not a size such as 128MiB or 12GB", param, ctx)
        return size


def with_options(options: Sequence[Callable[[Command], Command]], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def gathering(
    name: str, kind: type["DataclassInstance"], options: Sequence[Callable[[Command], Command]]
) -> Callable[[Command], Command]:
    """Return a decorator that gives a command these options as one argument, of this `kind`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(**given: object) -> object:
            own = {each.name: given.pop(each.name) for each in fields(kind)}
            return command(**{name: kind(**own)}, **given)

        return with_options(options, gathered)

    return decorate


_JOB = [
    click.option(
        "--backend",
        type=click.Choice(["auto", "gpu", "cpu"]),
        default="auto",
        help="auto (the default) uses GPUs if there are any; gpu never falls back.",
    ),
    click.option(
        "--workers",
        type=click.IntRange(1),
        help="Default: the GPUs that the job repays, or one CPU worker. With a scheduler, how "
        "many to wait for.",
    ),
    click.option(
        "--threads",
        type=click.IntRange(1),
        help="The most cores to use on each machine. Default: all that the job may use.",
    ),
    click.option("--chunk-size", type=Size(), help="Input bytes per task, from 1KiB."),
    click.option(
        "--worker-memory", type=Size(), help="The most that each worker takes, such as 16GB."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Use this running cluster."),
    click.option("--scheduler-file", metavar="FILE", help="Use the cluster that FILE describes."),
    click.option("--tls-ca-file", metavar="FILE", help="The cluster's certificate authority."),
    click.option("--tls-cert", metavar="FILE", help="Our certificate for the cluster."),
    click.option("--tls-key", metavar="FILE", help="That certificate's private key."),
    click.option("--interface", metavar="NAME", help="Listen here instead of on loopback."),
    click.option(
        "--protocol",
        type=click.Choice(["tls", "tcp", "ucx"]),
        default="tls",
        help="Between the workers that we start. Only tls (the default) keeps other users out.",
    ),
    click.option("--dashboard", metavar="[HOST:]PORT", help="Serve Dask's dashboard."),
    click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors."),
]
CLUSTER_PARAMETERS = (
    "workers",
    "scheduler",
    "scheduler_file",
    "interface",
    "protocol",
    "dashboard",
    "tls_ca_file",
    "tls_cert",
    "tls_key",
)


def job_options(command: Command) -> Command:
    """The command gets them as one argument, `job: JobOptions`."""

    @wraps(command)
    def gathered(
        *,
        backend: str,
        chunk_size: int,
        worker_memory: int,
        threads: int,
        quiet: bool,
        **others: object,
    ) -> object:
        if quiet:
            logging.getLogger("sbf_dask").setLevel(logging.WARNING)
        cluster = {name: others.pop(name) for name in CLUSTER_PARAMETERS}
        provide = click.get_current_context().obj or nullcontext
        job = JobOptions(
            backend, ChunkMemory(chunk_size), worker_memory, threads, quiet, cluster, provide
        )
        return command(job=job, **others)

    return with_options(_JOB, gathered)


reference_option = click.option(
    "--reference", metavar="FASTA", help="The genome against which CRAM input was compressed."
)

placement_option = click.option(
    "--placement",
    type=click.Choice(PLACEMENTS),
    default="auto",
    help="auto (the default) copies a filter to every worker if it fits.",
)

_CALL = [
    click.option(
        "--min-evidence",
        type=click.FloatRange(0),
        metavar="BITS",
        help=f"Match on this much evidence. The default call wants {DEFAULT_MIN_EVIDENCE}.",
    ),
    click.option("--min-hits", type=click.IntRange(1), help="Match on this many k-mer hits."),
    click.option(
        "--min-fraction", type=click.FloatRange(0, 1), help="Match on this share of k-mers hit."
    ),
    click.option(
        "--min-covered",
        type=click.IntRange(1),
        help="Match on this many bases within hits. The --min options given must all hold, and "
        "replace the default call.",
    ),
]


call_options = gathering("call", Call, _CALL)
