"""Writing the results folder's pages, exports and plots from its records."""

from collections.abc import Container, Sequence
from pathlib import Path

from converters.files import write_atomically
from repro.tables.anchors import anchors_page
from repro.tables.catalog import TABLES
from repro.tables.exports import as_csv, as_latex
from repro.tables.overview import OWN_PAGE, overview
from repro.tables.page import page, plot_file
from repro.tables.plots import plot_curves, plot_rows
from repro.tables.records import Section, read_sections


def render(sections: Sequence[Section]) -> dict[str, str]:
    """Return the text of each page and export, by its path within the results folder."""
    files = {"README.md": overview(sections), "bdig_table1.md": anchors_page()}
    for table in TABLES.values():
        shown = [section for section in sections if section.shows(table)]
        files[f"{table.stem}.md"] = page(table, shown)
        if shown:
            files[f"export/{table.stem}.csv"] = as_csv(table, shown)
            files[f"export/{table.stem}.tex"] = as_latex(table, shown)
    return files


def write_site(results: Path, plotted: Container[str] | None = None) -> None:
    """Write all pages, and the plots of the sections in `plotted` (of all, by default)."""
    sections = read_sections(results)
    files, readme = render(sections), results / "README.md"
    if readme.exists() and OWN_PAGE not in readme.read_text(encoding="utf-8", errors="replace"):
        files["overview.md"] = files.pop("README.md")  # the folder has a README of the user's own
    for name, text in files.items():
        write_atomically(results / name, text)
    for section in sections:
        for table in TABLES.values():
            if section.shows(table) and (plotted is None or section.name in plotted):
                plot_rows(section.extended(table), section, results / plot_file(table, section, "rows"))
                plot_curves(section.extended(table), section, results / plot_file(table, section, "curves"))
