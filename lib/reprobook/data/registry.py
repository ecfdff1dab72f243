"""The public data sets that chapters use. `registry.tsv` has one row for each file."""

import csv
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

REGISTRY = Path(__file__).with_name("registry.tsv")
HOST = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class DataFile:
    """One file of a data set. `name` is its path inside the set, and `size` is in bytes."""

    name: str
    address: str
    sha256: str
    size: int
    licence: str
    credit: str


@dataclass(frozen=True)
class Dataset:
    """A named group of files that are fetched together."""

    name: str
    files: tuple[DataFile, ...]

    @property
    def bytes(self) -> int:
        """The size of all files together."""
        return sum(file.size for file in self.files)

    @property
    def licence(self) -> str:
        """Every distinct licence of the files."""
        return " | ".join(dict.fromkeys(file.licence for file in self.files))

    @property
    def credit(self) -> str:
        """Every distinct credit of the files."""
        return " | ".join(dict.fromkeys(file.credit for file in self.files))


def datasets() -> dict[str, Dataset]:
    """The registered data sets by name, in alphabetical order."""
    files: dict[str, list[DataFile]] = {}
    with REGISTRY.open(encoding="utf-8", newline="") as table:
        for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE):
            dataset, name = row["file"].split("/", 1)
            address = f"{HOST}/{row['repository']}/{row['commit']}/{quote(row['path'])}"
            files.setdefault(dataset, []).append(
                DataFile(
                    name, address, row["sha256"], int(row["bytes"]), row["licence"], row["credit"]
                )
            )
    return {name: Dataset(name, tuple(files[name])) for name in sorted(files)}
