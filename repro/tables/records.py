"""The JSON records that pages are rendered from. docs/reproducing.md describes them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

from converters.files import write_atomically
from repro.run_folder import read_versioned
from repro.tables.table import Row, Table

FORMAT_VERSION = 1
Record: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Conditions:
    """What the records of one section share."""

    data: str
    fingerprint: str
    generated: bool
    credit: str
    train_images: int
    profile: str
    recipes: dict[str, dict[str, Any]]  # by paper
    options: str  # of the command that measures the section

    @property
    def subject(self) -> str:
        return "generated scenes" if self.generated else self.data


@dataclass(frozen=True)
class Section:
    """One data set at one profile."""

    name: str  # of its folder
    conditions: Conditions
    tables: frozenset[str]  # those that were run in it
    records: dict[str, list[Record]]  # by net, in order of seed

    def scores(self, row: Row) -> list[dict[str, Any]]:
        """A row's scores, one for each seed."""
        records = self.records.get(row.net, [])
        return [record["score"] if row.kappa is None else record["by_kappa"][row.kappa] for record in records]

    def shows(self, table: Table) -> bool:
        return table.id in self.tables and any(row.net in self.records for row in table.rows)


def write_json(path: Path, content: dict[str, Any]) -> None:
    """One top-level entry a line, which keeps long lists of resamples out of the way of a diff."""
    entries = ({"format": FORMAT_VERSION} | content).items()
    lines = (f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries)
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")


def open_section(folder: Path, conditions: Conditions, tables: list[Table]) -> None:
    """Every fact is a file of its own, so that the folders of several shards merge by copying."""
    write_json(folder / "section.json", asdict(conditions))
    for table in tables:
        write_atomically(folder / "tables" / table.id, "")


def read_sections(results: Path) -> list[Section]:
    """Real images first."""
    sections = []
    for path in sorted(results.glob("records/*/section.json")):
        records: dict[str, list[Record]] = {}
        stored = [read_versioned(file, FORMAT_VERSION) for file in sorted(path.parent.glob("*-seed*.json"))]
        for record in sorted(stored, key=lambda record: record["seed"]):
            records.setdefault(record["net"], []).append(record)
        tables = frozenset(marker.name for marker in path.parent.glob("tables/*"))
        sections.append(Section(path.parent.name, Conditions(**read_versioned(path, FORMAT_VERSION)), tables, records))
    return sorted(sections, key=lambda section: section.conditions.generated)
