"""`sbf-dask info`."""

import json

import click

from sbf_dask.cli.results import percent, printing
from sbf_dask.errors import size_text
from sbf_dask.storage.filter_file import FilterFile


@click.command()
@click.argument("filter_path", metavar="FILTER")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--verify", is_flag=True, help="Read the whole file and check its checksums.")
def info(filter_path: str, as_json: bool, verify: bool) -> None:
    """Show a filter's parameters, load and false-positive estimate."""
    stored = FilterFile.open(filter_path)
    if verify:
        stored.container.verify()
    occupancy = stored.occupancy
    facts = {
        "format_version": stored.container.version,
        **stored.config.to_dict(),
        "bits": stored.bits,
        "shards": stored.shards,
        "load_factor": occupancy.load_factor,
        "false_positive_rate": occupancy.false_positive_rate,
        "verified": verify,
    }
    lines = {
        "Format version": stored.container.version,
        "Parameters": stored.config,
        "Size": f"{size_text(stored.bits / 8)} ({stored.bits:,} bits, in shards of 256)",
        "Load factor": f"{occupancy.load_factor:.2%} of bits are set",
        "False positives": f"about {percent(occupancy.false_positive_rate)} of random k-mers",
        "Checksums": "all correct" if verify else "header correct; --verify checks the shards",
    }
    text = "\n".join(f"{label:<17}{value}" for label, value in lines.items())
    with printing():
        click.echo(json.dumps(facts, indent=2) if as_json else text)
