"""attributes.csv: a row for each image, and a column for each attribute that results are split by."""

import csv
import io
from collections import Counter
from dataclasses import replace
from pathlib import Path

from repro.data.dataset import Dataset, Sample
from repro.data.files import read_text
from repro.data.images import without_image_suffix
from repro.data.notices import Notices
from repro.errors import ReproError

KEY_COLUMNS = ("image", "image_id", "file", "filename", "file_name", "sequence")
MAX_VALUES = 50  # of one attribute: each is scored and resampled on its own


def with_attributes(dataset: Dataset, path: Path, notices: Notices) -> Dataset:
    """Add the file's values to the samples. A row names an image or a sequence; a column `sequence` sets that."""
    rows = _rows(path)
    used: set[str] = set()

    def described(sample: Sample) -> Sample:
        keys = [key for key in (sample.sequence, sample.id) if key in rows]
        notices.add(f"images without a row in {path.name}", sample.id, not keys)
        used.update(keys)
        values = {name: value for key in keys for name, value in rows[key].items()}
        sequence = values.pop("sequence", sample.sequence)
        return replace(sample, attributes={**sample.attributes, **values}, sequence=sequence)

    dataset = dataset.map_samples(described)
    if not used:
        raise ReproError(f"{path}: no row names an image of this data set, such as {dataset.test[0].id!r}")
    for key in (key for key in rows if key not in used):
        notices.add(f"rows of {path.name} left out, naming no image in use", key)
    return dataset


def _rows(path: Path) -> dict[str, dict[str, str]]:
    text = read_text(path)
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text.count), skipinitialspace=True, strict=True)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise ReproError(f"{path}:{reader.line_num}: {error}") from None
    # A spreadsheet may put a title above the header.
    while lines and not (key_column := _key_column(lines[0][1])):
        del lines[0]
    if not lines:
        raise ReproError(f"{path}: needs a header such as image,light,view")
    header = [name.lower() for name in lines[0][1]]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise ReproError(f"{path}:{lines[0][0]}: the column {repeated[0]!r} appears twice")
    rows: dict[str, dict[str, str]] = {}
    spellings: dict[tuple[str, str], str] = {}
    for line, cells in lines[1:]:
        if any(cells[len(header) :]):
            raise ReproError(f"{path}:{line}: {len(cells)} values under {len(header)} columns")
        values = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
        key = without_image_suffix(values.pop(key_column, ""))
        # "Night" and "night" are one value.
        values = {name: spellings.setdefault((name, cell.casefold()), cell) for name, cell in values.items()}
        if rows.setdefault(key, values) != values:
            raise ReproError(f"{path}:{line}: {key!r} has an earlier row with other values")
    for name, count in Counter(name for name, _ in spellings if name != "sequence").items():
        if count > MAX_VALUES:
            raise ReproError(f"{path}: the column {name!r} has {count} values; group them into {MAX_VALUES} or fewer")
    return rows


def _key_column(cells: list[str]) -> str:
    names = [cell.lower() for cell in cells]
    return next((name for name in KEY_COLUMNS if name in names), "")
