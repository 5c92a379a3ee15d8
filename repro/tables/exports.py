"""A table's figures as CSV and LaTeX."""

from collections.abc import Sequence

from repro.tables.columns import cells, grid, metric_name
from repro.tables.notes import resamples_images
from repro.tables.records import Section
from repro.tables.table import Table
from repro.text import csv_text, latex


def as_csv(table: Table, sections: Sequence[Section]) -> str:
    """Return a CSV with one figure on each line. A column for each class would not do, as sections differ in them."""
    lines: list[Sequence[object]] = [("data", "generated", "profile", "section", "row", "net", "figure", "value")]
    for section in sections:
        header, rows = grid(section, section.extended(table))
        where = (section.conditions.data, section.conditions.generated, section.conditions.profile, section.name)
        for row, figures, difference in rows:
            named = list(zip(header, figures, strict=True))
            if difference:
                metric = metric_name(table, section.metric(table))
                named += [(f"difference in {metric}", difference.value), ("95% margin", difference.margin)]
            label = row.label.replace("+ ", "with ", row.label.startswith("+"))
            lines += [(*where, label, row.net, name, round(value, 3)) for name, value in named if value is not None]
    return csv_text(lines)


def as_latex(table: Table, sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        header, rows = grid(section, section.extended(table))
        lines = [["", *map(latex, header), rf"$\Delta$ {latex(metric_name(table, section.metric(table)))}"]]
        for row, figures, difference in rows:
            change = str(difference or "").replace("±", r"\pm").replace("†", r"^\dagger")
            lines.append([latex(row.label), *cells(header, figures), change and f"${change}$"])
        head, *body = (" & ".join(line) + r" \\" for line in lines)
        where = f"{section.conditions.subject}, profile {section.conditions.profile}{section.conditions.variant}"
        narrow = " that resample single images and so are too narrow" * resamples_images(section)
        caption = latex(f"{table.name} reproduced on {where}, with 95% intervals{narrow}.")
        parts += [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{l{'r' * (len(header) + 1)}}}"]
        parts += [r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(parts)
