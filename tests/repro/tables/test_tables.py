import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from repro.families import NETS
from repro.tables.catalog import TABLES
from repro.tables.comparison import compare, judge
from repro.tables.page import page
from repro.tables.records import Section, read_sections
from repro.tables.runner import plan
from repro.tables.site import render
from repro.text import csv_text, latex, markdown

ROOT = Path(__file__).parents[3]


def test_the_committed_pages_are_what_their_records_render():
    for name, text in render(read_sections(ROOT / "results")).items():
        assert (ROOT / "results" / name).read_text(encoding="utf-8") == text, f"{name}: run `uav-repro render`"


def test_every_link_in_the_pages_and_docs_leads_to_a_file():
    for file in [ROOT / "README.md", *ROOT.glob("results/*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", file.read_text(encoding="utf-8")):
            assert (file.parent / target).exists(), f"{file.name}: {target}"


def test_every_table_has_its_script_and_every_net_a_row():
    assert all(f"reproduce {table.id} " in (ROOT / table.script).read_text() for table in TABLES.values())
    assert {row.net for table in TABLES.values() for row in table.rows} == set(NETS)


def test_shards_share_out_each_run_once():
    shares = [plan(list(TABLES.values()), 2, (), (index, 3)) for index in (1, 2, 3)]
    assert sorted(pair for share in shares for pair in share) == sorted((net, seed) for net in NETS for seed in (0, 1))


def section(**runs):
    """For each net, its seeds' mAP. Resamples move all nets alike, so the paired noise is nil."""
    noise = np.random.default_rng(0).normal(0, 5, 200)
    scores = {
        net.replace("_", "-"): [{"score": {"metrics": {"map": x}, "resampled": {"map": x + noise}}} for x in values]
        for net, values in runs.items()
    }
    return Section("test", None, frozenset(), scores)


@pytest.mark.parametrize(("value", "verdict"), [(60, "supported"), (54, "within noise"), (40, "contradicted")])
def test_verdicts_allow_for_the_spread_over_seeds(value, verdict):
    table = TABLES["bdig2"]
    difference, found = judge(section(refinedet=[49, 50, 51], modifying_r=[value]), table, table.claims[0])
    # A standard deviation of 1 from three seeds: t(2) x sqrt(1/3 + 1).
    assert difference == (value - 50, pytest.approx(4.303 * (4 / 3) ** 0.5), True)
    assert found == verdict


def test_one_seed_supports_nothing():
    table, single = TABLES["bdig2"], section(refinedet=[50], modifying_r=[60])
    assert judge(single, table, table.claims[0])[1] == "needs more seeds"
    assert compare(single, table.rows[2], table.rows[0], "map") is None


def test_names_stay_text():
    assert markdown("a|b <i>\n*c*") == r"a\|b \<i\> \*c\*"
    assert latex(r"50%_\x{}") == r"50\%\_\textbackslash{}x\{\}"
    assert csv_text([["=1+1", -2, "a,b"]]) == '\'=1+1,-2,"a,b"\n'


@pytest.mark.slow
def test_a_table_from_shards_reuses_rows_and_keeps_other_sections(uav_repro, small_voc, tmp_path):
    def run(table, results, *options, data=small_voc):
        folders = ["--runs", tmp_path / "runs", "--results", tmp_path / results]
        return uav_repro("table", table, "--data", data, "--profile", "demo", "--iterations", 2, *folders, *options)

    run("bdig7", "a", "--shard", "1/2"), run("bdig7", "b", "--shard", "2/2")
    shutil.copytree(tmp_path / "b/records", tmp_path / "a/records", dirs_exist_ok=True)
    assert "1 of 1 runs are finished" in run("ganet7", "a").stderr
    (first,) = read_sections(tmp_path / "a")
    assert set(first.records) == {"ssd300", "refinedet", "bdig", "ganet"}
    exported = list(csv.DictReader((tmp_path / "a/export/ganet_table7.csv").read_text().splitlines()))
    assert {row["row"] for row in exported} == {f"kappa = {kappa}" for kappa in range(5)}

    changed = shutil.copytree(small_voc, tmp_path / small_voc.name)
    (changed / "ImageSets/Main/test.txt").write_text("test0\ntest1\n")
    assert "0 of 1 runs are finished" in run("ganet7", "a", data=changed).stderr
    assert first in read_sections(tmp_path / "a")
    assert (tmp_path / "a/ganet_table7.md").read_text().count("## Ours: my scenes (real images)") == 2


@pytest.mark.parametrize(("data", "stand_in"), [("pucpr", False), ("PUCPR+", False), ("not pucpr+", True)])
def test_only_the_papers_own_data_is_no_stand_in(data, stand_in):
    table = TABLES["ganet3"]
    measured = next(section for section in read_sections(ROOT / "results") if section.shows(table))
    renamed = replace(measured, conditions=replace(measured.conditions, data=data))
    assert ("A stand-in" in page(table, [renamed])) == stand_in


def test_a_single_row_claims_no_interval():
    table = TABLES["bdig6"]
    measured = next(section for section in read_sections(ROOT / "results") if section.shows(table))
    alone = replace(measured, records={"bdig": measured.records["bdig"][:1]})
    assert "95% interval" in page(table, [measured]) and "95% interval" not in page(table, [alone])


def test_a_readme_of_the_users_own_is_kept(uav_repro, tmp_path):
    (tmp_path / "records").mkdir()
    uav_repro("render", "--results", tmp_path), uav_repro("render", "--results", tmp_path)
    assert not (tmp_path / "overview.md").exists()
    (tmp_path / "README.md").write_text("# Results")
    uav_repro("render", "--results", tmp_path)
    assert (tmp_path / "README.md").read_text() == "# Results" and (tmp_path / "overview.md").exists()
