"""Figures that are drawn without a screen and replace their file atomically."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from converters.files import replacing

# Users' names are text: a dollar sign in one must not start a formula.
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of this size in inches, and save it to `path` when the block ends."""
    with matplotlib.rc_context(_STYLE), replacing(path) as scratch:  # type: ignore[arg-type]
        canvas = Figure((width, height), layout="constrained")
        yield canvas
        canvas.savefig(scratch, dpi=90, metadata={"Software": None})
