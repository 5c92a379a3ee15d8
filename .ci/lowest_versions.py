"""Print the lowest release that pyproject.toml allows of each dependency, and of those of the extras named."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [each for name in sys.argv[1:] for each in project["optional-dependencies"][name]]
for requirement in project["dependencies"] + extras:
    if not (bound := re.match(r"([\w.\[\]-]+)>=([\w.]+)[^;]*(;.*)?$", requirement)):
        sys.exit(f"error: pyproject.toml: {requirement!r} needs a lower bound, as NAME>=VERSION")
    print(f"{bound[1]}=={bound[2]}{bound[3] or ''}")
