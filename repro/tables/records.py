"""The JSON records that pages are rendered from. docs/reproducing.md describes them."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from converters.files import is_clutter, write_atomically
from repro.data.dataset import Dataset
from repro.data.files import entries, files_in, subfolders
from repro.data.known import KNOWN_SETS
from repro.families import NETS, family_of
from repro.run_folder import read_versioned
from repro.tables.table import Row, Table
from repro.text import markdown

FORMAT_VERSION = 2
Record: TypeAlias = dict[str, Any]
# The source that lies between a run's weights and its record, from reading the pixels to the scores.
_MEASURING_CODE = ("data", "detection", "evaluation", "families", "tables/measure.py")
_FORMAT_1_CONDITIONS: dict[str, Any] = {"folds": 1, "paired": False}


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
    folds: int  # 1 is the data set's own split
    paired: bool  # rows of one seed start from the same values in layers of the same name

    @property
    def subject(self) -> str:
        return "generated scenes" if self.generated else self.data + " (thermal)" * self.thermal

    @property
    def thermal(self) -> bool:
        return any(known.thermal and known.name == self.data for known in KNOWN_SETS)

    @property
    def variant(self) -> str:
        """What follows the profile's name in a title: the folds, and whether the section was run with `--exact`."""
        return f", {self.folds} folds" * (self.folds > 1) + ", exact" * ("--exact" in self.options.split())


@dataclass(frozen=True)
class Section:
    """The records of one data set at one profile."""

    name: str  # the name of its folder
    conditions: Conditions
    tables: frozenset[str]  # the ids of the tables that were run in it
    records: dict[str, list[Record]]  # by net, in order of seed and then of fold
    plans: dict[str, list[int]] = field(default_factory=dict)  # by net, each number of seeds that was planned, rising
    own_rows: dict[str, list[str]] = field(default_factory=dict)  # by table, the user's nets

    @property
    def label(self) -> str:
        """The data set and the profile, as Markdown."""
        return f"{markdown(self.conditions.subject)}, `{self.conditions.profile}`{self.conditions.variant}"

    def seeds(self, net: str) -> list[int]:
        """Return the seeds for which all of a net's folds are measured. The others enter no figure."""
        seeds = [record["seed"] for record in self.records.get(net, [])]
        return [seed for seed in dict.fromkeys(seeds) if seeds.count(seed) == self.conditions.folds]

    def finished(self, net: str) -> list[Record]:
        """Return the records of those seeds."""
        seeds = self.seeds(net)
        return [record for record in self.records.get(net, []) if record["seed"] in seeds]

    def scores(self, row: Row, metric: str = "map", seeds: Collection[int] | None = None) -> list[list[dict[str, Any]]]:
        """Return a row's scores by fold and then by seed, without the folds that lack the metric's subset."""
        seeds = self.seeds(row.net) if seeds is None else seeds
        folds: list[list[dict[str, Any]]] = [[] for _ in range(self.conditions.folds)]
        for record in self.records.get(row.net, []):
            if record["seed"] in seeds:
                folds[record["fold"]].append(record["score"] if row.kappa is None else record["by_kappa"][row.kappa])
        return [fold for fold in folds if fold and all(metric in score["metrics"] for score in fold)]

    def first_scores(self, table: Table) -> list[dict[str, Any]]:
        """Return one score for each fold, of the row with the most classes. They say what the test images hold."""
        rows = (folds for row in table.rows if (folds := self.scores(row)))
        return [fold[0] for fold in max(rows, key=lambda folds: len(folds[0][0]["boxes"]), default=[])]

    def rare_classes(self, table: Table) -> list[str]:
        return list(dict.fromkeys(name for score in self.first_scores(table) for name in score["rare_classes"]))

    def metric(self, table: Table) -> str:
        """Return the metric by which the table's rows are compared here: a mean leaves out the rare classes."""
        return "map_frequent" if table.metric == "map" and self.rare_classes(table) else table.metric

    def progress(self, nets: Iterable[str]) -> tuple[int, int]:
        """Return how many of these nets' planned runs are measured, and how many were planned."""
        planned = {net: self.plans[net][-1] for net in nets if net in self.plans}
        done = sum(record["seed"] < seeds for net, seeds in planned.items() for record in self.records.get(net, []))
        return done, sum(planned.values()) * self.conditions.folds

    def shows(self, table: Table) -> bool:
        return table.id in self.tables and any(self.seeds(row.net) for row in self.extended(table).rows)

    def extended(self, table: Table) -> Table:
        """Return the table with the rows that the user added to it in this section."""
        for net in self.own_rows.get(table.id, []):
            table = table if any(row.net == net for row in table.rows) else table.with_own_row(net)
        return table


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write one top-level entry on each line, which keeps long lists of resamples out of the way of a diff."""
    items = ({"format": FORMAT_VERSION} | content).items()
    lines = (f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in items)
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")


def open_section(
    folder: Path,
    conditions: Conditions,
    tables: Sequence[Table],
    seeds: Mapping[str, int],
    own_files: Mapping[str, Mapping[str, str]],
) -> None:
    """Write a section's conditions, tables, plan and own nets. Each is a file, so that shards merge by copying."""
    write_json(folder / "section.json", asdict(conditions))
    for table in tables:
        write_atomically(folder / "tables" / table.id, "")
        for net in (row.net for row in table.rows if row.own):
            for name, text in own_files[net].items():
                write_atomically(folder / "rows" / table.id / net / name, text)
    plans = _read_plans(folder)
    for net, count in seeds.items():
        if count > max(plans.get(net, [0])):
            write_atomically(folder / "plans" / f"{net}.{count}", "")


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
            conditions = Conditions(**_FORMAT_1_CONDITIONS | read_versioned(folder / "section.json", FORMAT_VERSION))
            if not any(each.name in folder.name and each.conditions == conditions for each in sections):
                sections.append(_read_section(folder, conditions))
    return sorted(sections, key=lambda section: (section.conditions.generated, section.name))


def recorded_keys(folder: Path) -> set[str]:
    """Return the keys of the jobs that a section's folder has records of."""
    paths = folder.glob("*-seed*.json")
    return {read_versioned(path, FORMAT_VERSION)["key"] for path in paths if not is_clutter(path.name)}


def _read_section(folder: Path, conditions: Conditions) -> Section:
    tables = frozenset(marker.name for marker in entries(folder / "tables"))
    own_rows = {
        table.name: [net.name for net in subfolders(table) if re.fullmatch(r"[a-z\d-]+", net.name)]
        for table in subfolders(folder / "rows")
    }
    return Section(
        folder.name, conditions, tables, _read_records(folder, conditions.folds), _read_plans(folder), own_rows
    )


def _read_plans(folder: Path) -> dict[str, list[int]]:
    plans: dict[str, list[int]] = {}
    for marker in entries(folder / "plans"):
        if plan := re.fullmatch(r"(\S+)\.(\d+)", marker.name):
            plans[plan[1]] = sorted([*plans.get(plan[1], []), int(plan[2])])
    return plans


def _read_records(folder: Path, folds: int) -> dict[str, list[Record]]:
    """Read one record for each run, however often its file was copied. The file with the run's own name wins."""
    files = [path for path in files_in(folder, (".json",)) if "-seed" in path.name]
    originals = {path.stem for path in files if re.fullmatch(r"\S+-seed\d+(-fold\d+)?", path.stem)}
    runs: dict[tuple[int, int, str], Record] = {}
    for path in files:
        if path.stem in originals or not any(re.search(rf"(^| ){re.escape(stem)}\D", path.stem) for stem in originals):
            record = _migrated(read_versioned(path, FORMAT_VERSION))
            seed, fold, net = run = record["seed"], record["fold"], record["net"]
            if run not in runs or path.stem == run_name(net, seed, fold, folds):
                runs[run] = record
    records: dict[str, list[Record]] = {}
    for run in sorted(runs):
        records.setdefault(run[2], []).append(runs[run])
    return records


def _migrated(record: Record) -> Record:
    """Complete a record of format 1. Its "sequences" become None, which says that it resampled single images."""
    record.setdefault("fold", 0)
    record.setdefault("paper", family_of(record["net"]).paper if record["net"] in NETS else "")
    for score in (record["score"], *record.get("by_kappa", ())):
        score.update({"sequences": None, "rare_classes": [], "subsets": {}} | score)
    return record


def run_name(net: str, seed: int, fold: int, folds: int) -> str:
    """Return the name that tells a run from the others of its section. Its record and its folder both start so."""
    return f"{net}-seed{seed}" + f"-fold{fold}" * (folds > 1)
