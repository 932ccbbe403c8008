"""Converts arguments to the comma-separated lists that the command line takes."""

import operator
from collections.abc import Iterable
from typing import SupportsIndex, TypeAlias

Names: TypeAlias = str | Iterable[str]
Items: TypeAlias = SupportsIndex | str | range | Iterable[SupportsIndex | range]


def format_names(names: Names | None) -> str | None:
    return names if names is None or isinstance(names, str) else ",".join(names)


def format_items(items: Items | None) -> str | None:
    if items is None or isinstance(items, str):
        return items
    if isinstance(items, range) and items.step == 1 and items:
        return f"{items.start}-{items.stop - 1}"
    if isinstance(items, Iterable):
        return ",".join(str(format_items(item)) for item in items)
    return str(operator.index(items))
