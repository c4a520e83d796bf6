"""`sbf-dask submit`: run another command on workers that SLURM or PBS provides."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import click
from click.core import ParameterSource

from sbf_dask.cli.options import CLUSTER_PARAMETERS
from sbf_dask.cli.session import JobOptions


@click.command()
@click.option("--dry-run", is_flag=True, help="Print the job script and submit nothing.")
@click.argument("config_file", metavar="CONFIG.toml")
@click.argument("words", metavar="-- COMMAND [ARGS]...", nargs=-1, required=True)
@click.pass_context
def submit(context: click.Context, dry_run: bool, config_file: str, words: tuple[str, ...]) -> None:
    """Run a command on workers from SLURM or PBS.

    Submits the jobs that CONFIG.toml describes, waits for their workers, runs COMMAND here and
    cancels the jobs.

    \b
    sbf-dask submit slurm.toml -- build ref.fa -o ref.sbf
    """
    from sbf_dask.cluster.batch_config import BatchConfig
    from sbf_dask.cluster.jobqueue import batch_cluster, describe_job

    config = BatchConfig.load(config_file)
    name, *arguments = words
    root = context.find_root()
    command = _checked_command(root, name, arguments)
    if dry_run:
        click.echo(describe_job(config))
        return

    @contextmanager
    def provide(job: JobOptions) -> Iterator[JobOptions]:
        with batch_cluster(config, partial(click.echo, err=True)) as flags:
            given = command.make_context(name, [*flags, *arguments], parent=root).params
            cluster = {key: given[key] for key in job.cluster}
            yield replace(job, backend=given["backend"], cluster=cluster)

    with command.make_context(name, list(arguments), parent=root, obj=provide) as invocation:
        command.invoke(invocation)


def _checked_command(root: click.Context, name: str, arguments: list[str]) -> click.Command:
    """The command, once its arguments parse and leave the cluster to us."""
    assert isinstance(root.command, click.Group)
    command = root.command.get_command(root, name)
    if command is None or "scheduler" not in {parameter.name for parameter in command.params}:
        raise click.UsageError(f"expected a command that runs on workers, found {name!r}")
    with command.make_context(name, list(arguments), parent=root) as trial:
        for parameter in ("backend", *CLUSTER_PARAMETERS):
            if trial.get_parameter_source(parameter) is ParameterSource.COMMANDLINE:
                flag = "--" + parameter.replace("_", "-")
                raise click.UsageError(f"CONFIG.toml describes the cluster: leave out {flag}")
    return command
