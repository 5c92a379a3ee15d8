"""Label files with one row of numbers for each box."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from repro.data.dataset import class_key
from repro.data.files import number, numbered_lines, read_text
from repro.errors import ReproError

_SEPARATORS = str.maketrans(',;"', "   ")


class Table:
    """A label file as `rows`, an array of (n, columns). `columns` names them, separated by commas.

    With `words`, the last column holds one of those words, and is read as that word's number.
    """

    def __init__(self, path: Path, columns: str, words: Mapping[str, int] | None = None) -> None:
        self.path, self.columns = path, columns.split(", ")
        self.words = {class_key(word): label for word, label in (words or {}).items()}
        lines = [line for line in read_text(path).translate(_SEPARATORS).splitlines() if line.strip()]
        width = len(self.columns)
        try:
            converters: Any = {width - 1: lambda word: self.words[word.casefold()]} if words else None
            rows = np.loadtxt(lines, ndmin=2, comments=None, converters=converters) if lines else np.zeros((0, width))
        except ValueError:
            rows = np.zeros((0, 0))
        if rows.shape[1] != width or not np.isfinite(rows).all():
            # numpy's parser is the quick one; this one can say what is wrong, and where.
            rows = np.reshape([self._row(*line) for line in self._lines], (-1, width))
        self.rows: np.ndarray = rows

    def __getitem__(self, column: str) -> np.ndarray:
        return self.rows[:, self.columns.index(column)]

    def box_columns(self, first: str) -> np.ndarray:
        start = self.columns.index(first)
        return self.rows[:, start : start + 4]

    def whole_numbers(self, column: str, allowed: range) -> np.ndarray:
        values = self[column]
        for row in np.flatnonzero((values % 1 != 0) | (values < allowed[0]) | (values > allowed[-1]))[:1].tolist():
            expected = f"a whole number from {allowed[0]} to {allowed[-1]:,}"
            raise ReproError(f"{self.place(row)}: {column} is {values[row]:g}; expected {expected}")
        return values.astype(np.int64)

    def place(self, row: int) -> str:
        return self._lines[row][0]

    @cached_property
    def _lines(self) -> list[tuple[str, str]]:
        return [(where, line) for where, line in numbered_lines(self.path) if re.search(r'[^\s,;"]', line)]

    def _row(self, where: str, line: str) -> list[float]:
        fields = line.translate(_SEPARATORS).split()
        if len(fields) != len(self.columns):
            raise ReproError(f"{where}: expected {', '.join(self.columns)}; found {len(fields)} values")
        if not self.words:
            return [number(field, where) for field in fields]
        if class_key(fields[-1]) not in self.words:
            raise ReproError(f"{where}: unknown class {fields[-1]!r}; expected one of {', '.join(self.words)}")
        return [*(number(field, where) for field in fields[:-1]), self.words[class_key(fields[-1])]]


def by_frame(frames: np.ndarray, wanted: Sequence[int], *columns: np.ndarray) -> list[list[np.ndarray]]:
    """Group rows by their frame: for each wanted frame, return its part of each column, in the file's order."""
    order = np.argsort(frames, kind="stable")
    starts, ends = (np.searchsorted(frames[order], wanted, side).tolist() for side in ("left", "right"))
    ordered = [column[order] for column in columns]
    return [[column[start:end] for column in ordered] for start, end in zip(starts, ends, strict=True)]
