"""What `profile` and `screen --profile` have in common: options, and a sample's last line."""

from collections.abc import Callable
from dataclasses import dataclass

import click

from sbf_dask.cli.options import Command, gathering
from sbf_dask.collection.kinship import Kinship
from sbf_dask.collection.results import REFERENCE, VALUES, Profile
from sbf_dask.outputs.summary_files import percent_text
from sbf_dask.passes.profile import DEFAULT_MIN_IDENTITY, ProfileRequest
from sbf_dask.storage.collection_file import CollectionFile
from sbf_dask.storage.taxa import SPECIES

_NAMES_SHOWN = 5

_OPTIONS: list[Callable[[Command], Command]] = [
    click.option(
        "-o",
        "--output",
        metavar="FILE",
        help="The profile's table, as TSV or .parquet. Default: standard output. With --samples, "
        "it is of samples by taxa.",
    ),
    click.option(
        "--rank",
        help="Of the table's rows: species, the default; a higher rank, such as genus; or "
        "reference.",
    ),
    click.option(
        "--min-identity",
        type=click.FloatRange(0, 1),
        help=f"Name a strain only if reads are surely this alike. Default: {DEFAULT_MIN_IDENTITY}.",
    ),
    click.option("--value", type=click.Choice(VALUES), help="In the table. Default: abundance."),
    click.option("--kraken", metavar="FILE", help="Write the reads by taxon, as Kraken does."),
    click.option("--cami", metavar="FILE", help="Write the taxa's shares in CAMI's format."),
    click.option("--krona", metavar="FILE", help="Write the reads by taxon, for Krona."),
]


@dataclass(frozen=True)
class TaxaOptions:
    output: str | None
    rank: str | None
    min_identity: float | None
    value: str | None
    kraken: str | None
    cami: str | None
    krona: str | None

    @property
    def for_one_sample(self) -> dict[str, str | None]:
        return {"kraken": self.kraken, "krona": self.krona}

    def request(self, stored: CollectionFile, may_print: bool) -> ProfileRequest:
        return ProfileRequest(
            Kinship.of(stored),
            rank=self.rank or SPECIES,
            min_identity=DEFAULT_MIN_IDENTITY if self.min_identity is None else self.min_identity,
            table=self.output or ("-" if may_print else None),
            value=self.value or "abundance",
            kraken=self.kraken,
            cami=self.cami,
            krona=self.krona,
        )


taxa_options = gathering("taxa", TaxaOptions, _OPTIONS)


def in_words(profile: Profile, is_screened: bool) -> str:
    present = profile.present if profile.rank == REFERENCE else profile.present_taxa
    names = ", ".join(
        ascii(name)[1:-1] if not name.isprintable() else name for name in present[:_NAMES_SHOWN]
    )
    more = f" and {len(present) - _NAMES_SHOWN:,} more" if len(present) > _NAMES_SHOWN else ""
    share = percent_text(profile.matched_records, profile.records)
    reads = "clean reads match a reference" if is_screened else "reads match"
    found = f"present: {names}{more}" if present else f"no {profile.rank} is present"
    return f"{profile.sample}: {share} of {profile.records:,} {reads}; {found}"
