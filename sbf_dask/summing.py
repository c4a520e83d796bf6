"""Adding up the counts of chunks and of samples."""

from dataclasses import fields, replace
from operator import add
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Counts = TypeVar("Counts", bound="DataclassInstance")


def summed(one: Counts, other: Counts, **given: object) -> Counts:
    """Add each field that is not `given`. Tuples are added item by item."""
    for name in {each.name for each in fields(one)}.difference(given):
        own, more = getattr(one, name), getattr(other, name)
        given[name] = tuple(map(add, own, more)) if isinstance(own, tuple) else own + more
    return replace(one, **given)
