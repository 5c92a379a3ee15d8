"""The JSON records that pages are rendered from. docs/reproducing.md describes them."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

from converters.files import write_atomically
from repro.data.dataset import Dataset
from repro.data.files import entries, files_in, subfolders
from repro.run_folder import read_versioned
from repro.tables.table import Row, Table

FORMAT_VERSION = 1
Record: TypeAlias = dict[str, Any]
# The source that lies between a run's weights and its record, from reading the pixels to the scores.
_MEASURING_CODE = ("data", "detection", "evaluation", "families", "tables/measure.py")


@dataclass(frozen=True)
class Conditions:
    """The data set and the profile that all records of one section were measured with."""

    data: str
    fingerprint: str
    generated: bool
    credit: str
    train_images: int
    profile: str
    recipes: dict[str, dict[str, Any]]  # each paper's recipe, by the name of its family
    options: str  # the options of the command that measures the section

    @property
    def subject(self) -> str:
        return "generated scenes" if self.generated else self.data

    @property
    def exact_note(self) -> str:
        """What follows the profile's name in a title, for a section that was measured with `--exact`."""
        return ", exact" * ("--exact" in self.options.split())


@dataclass(frozen=True)
class Section:
    """The records of one data set at one profile."""

    name: str  # the name of its folder
    conditions: Conditions
    tables: frozenset[str]  # the ids of the tables that were run in it
    records: dict[str, list[Record]]  # by net, in order of seed

    def scores(self, row: Row) -> list[dict[str, Any]]:
        """Return a row's scores, one for each seed."""
        records = self.records.get(row.net, [])
        return [record["score"] if row.kappa is None else record["by_kappa"][row.kappa] for record in records]

    def shows(self, table: Table) -> bool:
        return table.id in self.tables and any(row.net in self.records for row in table.rows)


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write one top-level entry on each line, which keeps long lists of resamples out of the way of a diff."""
    items = ({"format": FORMAT_VERSION} | content).items()
    lines = (f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in items)
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")


def open_section(folder: Path, conditions: Conditions, tables: list[Table]) -> None:
    """Write a section's conditions and mark its tables, in separate files, so that shards merge by copying."""
    write_json(folder / "section.json", asdict(conditions))
    for table in tables:
        write_atomically(folder / "tables" / table.id, "")


def scorer_key(dataset: Dataset) -> str:
    """Return a hash of the code that measures a run, and of the test sequences, which the intervals depend on."""
    digest = hashlib.sha256(json.dumps([sample.sequence for sample in dataset.test]).encode())
    for part in (Path(__file__).parents[1] / name for name in _MEASURING_CODE):
        for path in files_in(part, (".py",), deep=True) if part.is_dir() else [part]:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def cached_record(path: Path, dataset: Dataset, measure: Callable[[], Record], compute: object = None) -> Record:
    """Return the record kept at `path`. It is measured first if missing, or made by other code or `compute`."""
    origin = {"scorer": scorer_key(dataset), "scored_on": compute}
    if not path.exists() or not origin.items() <= read_versioned(path, FORMAT_VERSION).items():
        write_json(path, measure() | origin)
    return read_versioned(path, FORMAT_VERSION)


def read_sections(results: Path) -> list[Section]:
    """Read every section, those of real images first. A copy of a section's folder is not another section."""
    sections: list[Section] = []
    for folder in sorted(subfolders(results / "records"), key=lambda folder: len(folder.name)):
        if (folder / "section.json").is_file():
            conditions = Conditions(**read_versioned(folder / "section.json", FORMAT_VERSION))
            if not any(each.name in folder.name and each.conditions == conditions for each in sections):
                tables = frozenset(marker.name for marker in entries(folder / "tables"))
                sections.append(Section(folder.name, conditions, tables, _read_records(folder)))
    return sorted(sections, key=lambda section: (section.conditions.generated, section.name))


def _read_records(folder: Path) -> dict[str, list[Record]]:
    """Read one record for each run, however often its file was copied. The file with the run's own name wins."""
    files = [path for path in files_in(folder, (".json",)) if "-seed" in path.name]
    originals = [path.stem for path in files if re.fullmatch(r"\S+-seed\d+", path.stem)]
    runs: dict[str, Record] = {}
    for path in files:
        if path.stem in originals or not any(re.search(rf"(^| ){re.escape(stem)}\D", path.stem) for stem in originals):
            record = read_versioned(path, FORMAT_VERSION)
            if (name := record_name(record)) not in runs or name == path.name:
                runs[name] = record
    records: dict[str, list[Record]] = {}
    for _, record in sorted(runs.items(), key=lambda item: (item[1]["seed"], item[0])):
        records.setdefault(record["net"], []).append(record)
    return records


def record_name(record: Record) -> str:
    """Return the name of a record's file in its section, which tells one run from another."""
    return f"{record['net']}-seed{record['seed']}.json"
