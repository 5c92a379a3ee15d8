import csv
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

from repro.cli import app
from repro.errors import ReproError
from repro.families import NETS
from repro.tables.catalog import TABLES
from repro.tables.comparison import compare, judge
from repro.tables.page import page
from repro.tables.plan import planned_seeds, shard_runs
from repro.tables.records import Conditions, Section, read_sections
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


def test_the_whole_experiment_covers_every_table_and_keeps_the_recorded_plans(tmp_path):
    shutil.copy(ROOT / "scripts/reproduce_results.sh", tmp_path)
    (tmp_path / "setup.sh").write_text('reproduce() { echo "$@"; exit; }\n')
    script = ["bash", tmp_path / "reproduce_results.sh", "--shard", "1/2"]
    lines = subprocess.run(script, capture_output=True, text=True, check=True).stdout.splitlines()
    command = get_command(app).commands["table"]
    calls = [command.make_context("table", line.split()).params for line in lines]
    assert {call["name"] for call in calls} == set(TABLES)
    assert all(call["keep_records"] and call["shard"] == "1/2" for call in calls)
    recorded = {
        (each.conditions.data, each.conditions.profile, each.conditions.folds): each.plans
        for each in read_sections(ROOT / "results")
    }
    assert ("hit-uav", "cpu", 4) in recorded
    for call in calls:
        plans = recorded.get((str(call["data"]), call["profile"], call["folds"]), {})
        seeds = planned_seeds([TABLES[call["name"]]], call["seeds"], call["more_seeds"], call["only"] or ())
        assert all(plans[net][-1] == count for net, count in seeds.items() if net in plans)


def test_shards_share_out_each_run_once():
    seeds = planned_seeds(list(TABLES.values()), 2, None, ())
    shares = [run for index in (1, 2, 3) for run in shard_runs(seeds, 4, (index, 3))]
    assert sorted(shares) == sorted((net, seed, fold) for net in NETS for seed in (0, 1) for fold in range(4))


def test_more_seeds_go_to_the_claims_of_large_gains():
    assert planned_seeds([TABLES["bdig6"]], 2, 5, ()) == {"setting-r": 5, "bdig-lam": 2, "bdig": 5}
    with pytest.raises(ReproError, match="at least --seeds"):
        planned_seeds([TABLES["bdig6"]], 3, 2, ())


def section(**runs):
    """For each net, its seeds' mAP. Resamples move all nets alike, so the paired noise is nil."""
    noise = np.random.default_rng(0).normal(0, 5, 200)
    facts = {"boxes": {"car": 9}, "rare_classes": []}
    records = {
        net.replace("_", "-"): [
            {
                "seed": seed,
                "fold": 0,
                "paper": "bdig",
                "score": {"metrics": {"map": x}, "resampled": {"map": x + noise}} | facts,
            }
            for seed, x in enumerate(values)
        ]
        for net, values in runs.items()
    }
    return Section("test", Conditions("", "", False, "", 0, "", {}, "", folds=1, paired=True), frozenset(), records)


@pytest.mark.parametrize(("value", "verdict"), [(60, "supported"), (54, "undecided"), (40, "contradicted")])
def test_a_row_of_one_seed_is_assumed_to_vary_as_the_others_do(value, verdict):
    table = TABLES["bdig2"]
    found = judge(section(refinedet=[49, 50, 51], modifying_r=[value]), table, table.claims[0])
    # A standard deviation of 1 from three seeds: t(2) x sqrt(1/3 + 1).
    assert (found.difference.value, found.difference.margin) == (
        value - 50,
        pytest.approx(4.303 * (4 / 3) ** 0.5, 1e-3),
    )
    assert found.verdict == verdict


def test_rows_are_paired_on_the_seeds_that_both_have():
    table = TABLES["bdig2"]
    found = judge(section(refinedet=[40, 50, 60, 99], modifying_r=[45, 56, 67]), table, table.claims[0])
    assert (found.difference.value, found.difference.margin) == (6, pytest.approx(4.303 / 3**0.5, 1e-3))


def test_no_verdict_is_given_before_the_planned_runs_are_finished():
    table, early = TABLES["bdig2"], section(refinedet=[49, 50, 51], modifying_r=[60, 61, 62.1])
    found = judge(replace(early, plans={"refinedet": [3], "modifying-r": [3, 5]}), table, table.claims[0])
    assert (found.verdict, found.detail) == ("unfinished", "6 of 8 runs")


def test_one_seed_supports_nothing():
    table, single = TABLES["bdig2"], section(refinedet=[50], modifying_r=[60])
    assert judge(single, table, table.claims[0])[-2:] == ("undecided", "needs a second seed")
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

    shutil.rmtree(tmp_path / "runs")  # as on another machine
    (lost,) = tmp_path.glob("a/records/*/refinedet-seed0.json")
    lost.unlink()
    assert "To train: refinedet-seed0\n" in run("bdig7", "a", "--keep-records").stderr
    (first,) = read_sections(tmp_path / "a")
    assert len(first.records) == 4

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
    alone = replace(measured, records={"bdig": measured.records["bdig"][: measured.conditions.folds]})
    assert "95% interval" in page(table, [measured]) and "95% interval" not in page(table, [alone])


def test_a_readme_of_the_users_own_is_kept(uav_repro, tmp_path):
    (tmp_path / "records").mkdir()
    uav_repro("render", "--results", tmp_path), uav_repro("render", "--results", tmp_path)
    assert not (tmp_path / "overview.md").exists()
    (tmp_path / "README.md").write_text("# Results")
    uav_repro("render", "--results", tmp_path)
    assert (tmp_path / "README.md").read_text() == "# Results" and (tmp_path / "overview.md").exists()
