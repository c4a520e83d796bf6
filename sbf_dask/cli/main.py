"""The entry point: the commands, and one message and an exit status for each expected failure."""

import logging
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from sbf_dask import __version__
from sbf_dask.cli.results import discard_standard_output
from sbf_dask.errors import ResourceError, SbfError
from sbf_dask.interrupts import interruptible

INTERRUPTED = 130

_COMMANDS = ("build", "query", "screen", "info", "merge", "index", "locate", "submit")


class _Commands(click.Group):
    """Each command is the like-named function in the like-named module, imported when asked for."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"sbf_dask.cli.{name}"), name) if name in _COMMANDS else None

    def invoke(self, context: click.Context) -> None:
        try:
            super().invoke(context)
        except BrokenPipeError:
            # The reader has what it wanted, as with `| head`; click would call that a failure.
            discard_standard_output()


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "warning: " if record.levelno >= logging.WARNING else ""
        print(f"sbf-dask: {level}{record.getMessage()}", file=sys.stderr, flush=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="sbf-dask")
def commands() -> None:
    """A Super Bloom filter for genomic k-mers, on GPUs or CPUs, on one machine or many."""


def _fail(message: object, status: int) -> NoReturn:
    print(f"sbf-dask: {message}", file=sys.stderr)
    sys.exit(status)


def _plug_closed_streams() -> None:
    """Or a file of ours would take their place. Input and output are made to fail when used."""
    for name, mode in (("stdin", "w"), ("stdout", "r"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def main() -> None:
    _plug_closed_streams()
    logger = logging.getLogger("sbf_dask")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    try:
        with interruptible():
            commands.main(prog_name="sbf-dask", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except SbfError as error:
        _fail(f"error: {error}", error.exit_status)
    except MemoryError as error:
        _fail(f"error: out of memory: {error}", ResourceError.exit_status)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", INTERRUPTED)
    except RuntimeError as error:
        if "cannot cache function" not in str(error):
            raise
        advice = "compiled code has nowhere to go; set NUMBA_CACHE_DIR to a folder you can write"
        _fail(f"error: {advice}", ResourceError.exit_status)
