"""The errors of a report, with the keys of its JSON as attributes."""

from types import SimpleNamespace
from typing import Any


class _Record(SimpleNamespace):
    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


class HostSite(_Record):
    """The line of the host program that made a launch."""

    function: str | None
    file: str | None
    line: int | None
    module: str | None


class Sample(_Record):
    """One occurrence of an error."""

    pid: int
    rank: int | None
    launch: int | None
    work_item: list[int]
    code: int | None
    block: list[int] | None
    thread: list[int] | None
    host_site: HostSite
    values: dict[str, Any]


class Error(_Record):
    """All occurrences of one error in one kernel. `count` is exact, and `samples` has the first ones."""

    kind: str
    name: str
    object: str | None
    code: int | None
    severity: str
    help: str | None
    file: str
    line: int
    function: str | None
    kernel: str | None
    count: int
    handled: int
    maximum: int | None
    launches: int | None
    first_launch: int | None
    last_launch: int | None
    ranks: list[int]
    samples: list[Sample]


def convert_error(error: dict[str, Any]) -> Error:
    samples = [Sample(**sample | {"host_site": HostSite(**sample["host_site"])}) for sample in error["samples"]]
    return Error(**error | {"samples": samples})
