"""The results folder, rendered from its records."""

from collections.abc import Container
from pathlib import Path

from converters.formats.files import write_atomically
from repro.nets.catalog import NETS
from repro.profiles import PROFILES
from repro.tables.catalog import TABLES
from repro.tables.exports import as_csv, as_latex
from repro.tables.overview import anchors_page, overview
from repro.tables.page import page, plot_file
from repro.tables.plots import plot_curves, plot_rows
from repro.tables.records import read_sections


def render(results: Path) -> dict[str, str]:
    """The text of each page and export, by its path within `results`."""
    sections = read_sections(results)
    setting_r = NETS["setting-r"].build("setting-r", PROFILES["paper"]["bdig"], 1, training=False)
    files = {"README.md": overview(sections), "bdig_table1.md": anchors_page(setting_r)}
    for table in TABLES.values():
        shown = [section for section in sections if section.shows(table)]
        files[f"{table.stem}.md"] = page(table, shown)
        if shown:
            files[f"export/{table.stem}.csv"] = as_csv(table, shown)
            files[f"export/{table.stem}.tex"] = as_latex(table, shown)
    return files


def write_site(results: Path, plotted: Container[str] | None = None) -> None:
    """Write all pages, and the plots of the sections in `plotted` (of all, by default)."""
    files = render(results)
    readme = results / "README.md"
    if readme.exists() and readme.read_text(encoding="utf-8")[:60] != files["README.md"][:60]:
        files["overview.md"] = files.pop("README.md")  # the folder has a README of the user's own
    for name, text in files.items():
        write_atomically(results / name, text)
    for section in read_sections(results):
        for table in TABLES.values():
            if section.shows(table) and (plotted is None or section.name in plotted):
                plot_rows(table, section, results / plot_file(table, section, "rows"))
                plot_curves(table, section, results / plot_file(table, section, "curves"))
