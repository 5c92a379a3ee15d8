"""`uav-repro data`. Heavy imports wait until it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from repro.errors import ReproError

SHEET_SUFFIXES = (".jpg", ".jpeg", ".png")


def data(
    folder: Annotated[
        Path | None, typer.Argument(help="A data set's folder, or hit-uav or aerial-cars. Default: generated scenes.")
    ] = None,
    size: Annotated[
        int, typer.Option(min=32, max=8192, help="Give box sizes and anchor matches for an input of this side.")
    ] = 320,
    one_class: Annotated[bool, typer.Option("--one-class", help="Merge all classes into one.")] = False,
    sheet: Annotated[Path | None, typer.Option(help="Draw 12 images with their boxes into this JPEG or PNG.")] = None,
) -> None:
    """Show what a data set holds, and what is wrong with it.

    \b
    uav-repro data hit-uav
    uav-repro data ~/UAVDT
    uav-repro data ~/my-voc --sheet boxes.jpg
    """
    from rich.console import Console

    from repro.data import report
    from repro.data.contact_sheet import write_contact_sheet
    from repro.data.load import as_one_class, read_dataset
    from repro.data.verification import inspect_images, missing_boxes

    if sheet and sheet.suffix.lower() not in SHEET_SUFFIXES:
        raise ReproError(f"{sheet}: the contact sheet's name must end in .jpg or .png")
    dataset = as_one_class(read_dataset(folder)) if one_class else read_dataset(folder)
    samples = [*dataset.train, *dataset.test]
    if sheet and sheet.exists() and any(sample.file and sheet.samefile(sample.file) for sample in samples):
        raise ReproError(f"{sheet}: is an image of the data set; give the contact sheet another name")

    console = Console(markup=False, highlight=False, emoji=False)
    typer.echo(f"{dataset.name}: {dataset.layout}, scored by the {dataset.protocol} protocol")
    if dataset.credit:
        typer.echo(dataset.credit)
    console.print(report.split_table(dataset), report.class_table(dataset, size))
    typer.echo("\n".join([report.class_table_key(size), *report.attribute_lines(dataset)]))

    with Console(stderr=True).status(f"Decoding {len(samples):,} images"):
        inspections = inspect_images(samples, report.pixel_digest)
    unreadable = [each.fault for each in inspections if each.fault]
    faults = list(dict.fromkeys([*dataset.faults, *unreadable, *missing_boxes(dataset)]))
    problems = [*dataset.notices, *report.split_problems(dataset, inspections)]
    for heading, lines in (("Problems", problems), ("Faults, which stop training", faults)):
        if lines:
            typer.echo("\n- ".join([f"\n{heading}:", *lines]))
    if not problems and not faults:
        typer.echo("\nNo problems found.")
    readable = [sample for sample, each in zip(samples, inspections, strict=True) if not each.fault]
    if sheet and readable:
        write_contact_sheet(sheet, readable, dataset.classes)
        typer.echo(f"\nWrote {sheet}")
    if faults:
        raise typer.Exit(1)
