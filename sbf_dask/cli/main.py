"""The entry point: the commands, and one message and an exit status for each expected failure."""

import logging
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from sbf_dask import __version__
from sbf_dask.errors import ResourceError, SbfError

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
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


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


def main() -> None:
    logger = logging.getLogger("sbf_dask")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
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
