"""The overview's opening paragraph and its check of the intervals, both worded from the records."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median

from repro.evaluation.summary import extent
from repro.tables.catalog import TABLES
from repro.tables.comparison import UNFINISHED, VERDICTS, Finding, against_itself, findings
from repro.tables.notes import TOO_NARROW, resamples_images, tested
from repro.tables.records import Section
from repro.tables.table import Paper
from repro.text import markdown, markdown_table


def opening(sections: Sequence[Section]) -> str:
    """Sum up the sections of real images in a paragraph that can be quoted."""
    sections = [section for section in sections if any(map(section.shows, TABLES.values()))]
    if not sections:
        return "No claim of the papers has been tested on real images here yet."
    old = [section for section in sections if resamples_images(section)]
    # Verdicts of too narrow intervals are quoted only where there are no others.
    sound = [section for section in sections if not resamples_images(section)]
    sections = sound or old
    runs = sum(len(section.finished(net)) for section in sections for net in section.records)
    sentences = [
        f"We tested the papers' claims with {runs:,} training run{'s' * (runs > 1)} on "
        f"{_listed(list(dict.fromkeys(map(_data, sections))))}."
    ]
    for profile in dict.fromkeys(section.conditions.profile for section in sections):
        for paper in dict.fromkeys(table.paper for table in TABLES.values()):
            sentences += _of_paper(paper, [section for section in sections if section.conditions.profile == profile])
    sentences.append("Each verdict is about this data and profile, and not about the paper's own experiment.")
    if old and sound:
        sentences.append("This summary leaves out the rows below that are from release 0.1.")
    if old:
        sentences.append(TOO_NARROW.replace("These", "Their") if sound else TOO_NARROW)
    return " ".join(sentences)


def _data(section: Section) -> str:
    conditions, facts = section.conditions, tested(section, next(filter(section.shows, TABLES.values())))
    folds = f", in {conditions.folds} folds" * (conditions.folds > 1)
    return f"{markdown(conditions.data)} ({extent(facts, 'thermal ' * conditions.thermal + 'test image')}{folds})"


def _of_paper(paper: Paper, sections: Sequence[Section]) -> list[str]:
    found: list[tuple[Section, Finding]] = [
        (section, finding)
        for table in TABLES.values()
        for section in sections
        if table.paper == paper and section.shows(table)
        for finding in findings(section, table)
    ]
    counts = Counter(finding.verdict for _, finding in found)
    judged = [
        (section, each, each.difference) for section, each in found if each.difference and each.verdict in VERDICTS
    ]
    if not judged:
        return []
    verdicts = [f"{counts[verdict]} {verdict}" for verdict in (*VERDICTS, UNFINISHED) if counts[verdict]]
    sentences = [
        f"With the `{sections[0].conditions.profile}` profile, the verdicts on {paper.title}'s claims are: "
        f"{_listed(verdicts)}; the median margin is ±{median(each.margin for *_, each in judged):.1f} points of AP."
    ]
    for section, finding, difference in judged:
        if finding.claim.main:
            sentences.append(
                f"For “{finding.text}” the paper reports {finding.claim.gain}, and we measure {difference} on "
                f"{markdown(section.conditions.data)} ({finding.verdict})."
            )
    return sentences


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def calibration(sections: Sequence[Section]) -> list[str]:
    """Return the paragraphs that say how often the interval of a net against itself holds zero, if any net can tell."""
    lines = []
    for section in sections:
        # A paper's first table has the metric in which most of its claims are tested.
        for paper, table in {table.paper: table for table in reversed(TABLES.values())}.items():
            nets = [net for net, records in section.records.items() if records[0]["paper"] == paper.id]
            metric = "map_frequent" if table.metric == "map" and section.conditions.paired else table.metric
            if splits := [each for net in nets if (each := against_itself(section, net, metric))]:
                share = fmean(abs(each.value) <= each.margin for differences in splits for each in differences)
                lines.append([section.label, paper.title, str(len(splits)), f"{share:.0%}"])
    if not lines:
        return []
    return [
        "## Each net against itself",
        "Half of a net's seeds are compared with the other half, in many random splits. The true difference is zero, "
        "so about 95% of the intervals should hold it. The splits share their runs, so few nets give a rough figure.",
        markdown_table(["measured on", "paper", "nets", "intervals that hold zero"], lines, 2),
    ]
