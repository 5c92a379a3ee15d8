import shutil
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest

from repro.evaluation.score import score
from repro.tables import records
from repro.tables.catalog import TABLES
from repro.tables.comparison import judge
from repro.tables.page import page
from repro.tables.records import cached_record, read_sections
from repro.tables.site import render
from tests.repro.evaluation.cases import random_case

ROOT = Path(__file__).parents[3]
FORMATS = Path(__file__).with_name("formats")  # one small section of each format, as its release wrote it


@pytest.fixture
def folder(tmp_path):
    """The folder of the section of format 1, in a copy of the records."""
    shutil.copytree(FORMATS / "records", tmp_path / "records")
    return next(tmp_path.glob("records/*/bdig-seed0.json")).parent


def test_records_of_format_1_open_and_say_that_their_intervals_are_too_narrow():
    old, table = read_sections(FORMATS)[0], TABLES["bdig6"]
    assert (old.conditions.folds, old.conditions.paired, old.seeds("setting-r")) == (1, False, [0, 1])
    assert judge(old, table, table.claims[1]).metric == "map"
    files = render([old])
    assert all("too narrow" in files[name] for name in ("README.md", "bdig_table6.md", "export/bdig_table6.tex"))
    assert "232 test images in 7 sequences" in files["bdig_table6.md"] and "thermal" in files["bdig_table6.md"]


def test_records_of_format_2_give_a_mean_over_folds_and_seeds():
    new, table = read_sections(FORMATS)[1], TABLES["bdig6"]
    means = [fmean(record["score"]["metrics"]["map_frequent"] for record in new.records[net]) for net in new.records]
    found = judge(new, table, table.claims[1])
    assert list(new.records) == ["bdig", "setting-r"] and found.difference.value == pytest.approx(means[0] - means[1])
    files = render([new])
    for words in (
        "135 images in 33 sequences",
        "rare classes",
        "by object size",
        "--seeds 2 --only setting-r --only bdig",
    ):
        assert words in files["bdig_table6.md"]
    assert "Each net against itself" in files["README.md"] and "too narrow" not in "".join(files.values())


def test_the_overview_quotes_too_narrow_intervals_only_where_it_has_no_others():
    old, new = read_sections(FORMATS)
    only_old, only_new, both = (render(each)["README.md"].split("\n\n")[1] for each in ([old], [new], [old, new]))
    assert "we measure" in only_old and both.startswith(only_new) and "too narrow" in both
    assert both.count("we measure") == 1


def test_a_seed_with_a_missing_fold_enters_no_figure(folder, tmp_path):
    next(tmp_path.glob("records/*/bdig-seed1-fold0.json")).unlink()
    section, table = read_sections(tmp_path)[1], TABLES["bdig6"]
    assert section.seeds("bdig") == [0] and judge(section, table, table.claims[1]).detail == "7 of 8 runs"


def test_copies_and_stray_files_change_nothing(folder, tmp_path):
    before = read_sections(tmp_path)
    for name in ("bdig-seed0 copy", "bdig-seed0 (1)", "Copy of bdig-seed0", "bdig-seed0_old", "bdig-seed77"):
        shutil.copy(folder / "bdig-seed0.json", folder / f"{name}.json")
    for name in ("._bdig-seed0.json", "._section.json", "tables/.DS_Store", "bdig-seed0 (conflicted copy).json"):
        (folder / name).write_bytes(b"\0\5\x16\7")
    shutil.copytree(folder, folder.with_name(f"{folder.name} copy"))
    assert read_sections(tmp_path) == before


def test_a_record_that_exists_only_as_copies_counts_once(folder, tmp_path):
    before = read_sections(tmp_path)
    shutil.copy(folder / "bdig-seed0.json", folder / "bdig-seed0 (1).json")
    (folder / "bdig-seed0.json").rename(folder / "bdig-seed0 (2).json")
    assert read_sections(tmp_path) == before


def test_a_changed_scorer_measures_a_finished_run_again(tmp_path, monkeypatch):
    data, path, results = random_case()[0], tmp_path / "record.json", iter(range(1, 9))
    (source := tmp_path / "scorer.py").write_text("old")
    monkeypatch.setattr(records, "_MEASURING_CODE", (*records._MEASURING_CODE, source))
    records.write_json(path, {"score": 0})  # as release 0.1 kept it

    def measured(data):
        return cached_record(path, data, lambda: {"score": next(results)})["score"]

    assert [measured(data), measured(data)] == [1, 1]
    source.write_text("new")
    assert [measured(data), measured(data.map_samples(lambda sample: replace(sample, sequence="one")))] == [2, 3]


def test_a_page_says_what_stands_behind_each_attribute():
    table = TABLES["ganet4"]
    section = next(each for each in read_sections(ROOT / "results") if each.shows(table) and each.conditions.folds == 4)
    for record in section.records[table.rows[0].net]:
        record["score"]["subsets"] = score(*random_case())["subsets"]
    assert "light night: 40 images, 76 car boxes, 84 bus boxes" in page(table, [section])
