"""Rows start alike, added modules start near the identity, and shortened or split runs keep their meaning."""

import pytest
import torch

from repro.families import NETS, recipe_of
from repro.run_folder import RunFolder
from repro.training.job import Setup
from repro.training.starting_values import first_images
from repro.training.train import open_solver


@pytest.fixture
def started(scenes, tmp_path):
    def solver_of(net, seed=0, **changes):
        job = Setup(scenes, "demo", changes=changes).job(net, seed)
        solver = open_solver(job, RunFolder(tmp_path))
        job.initialize(solver.net)
        solver.images = first_images(
            solver.net, scenes.train, seed, job.info.recipe.augmentation, job.info.preprocessing
        )
        return solver

    return solver_of


def change(solver, baseline, blobs):
    """The largest relative distance between the two nets' blobs, on the first training images."""
    with torch.no_grad():
        ours, theirs = (each.net.run({"data": baseline.images}, blobs) for each in (solver, baseline))
    return max(float((ours[blob] - theirs[blob]).norm() / theirs[blob].norm()) for blob in blobs)


@pytest.mark.parametrize(("net", "baseline"), [("bdig", "setting-r"), ("ganet", "ganet-baseline")])
def test_rows_of_one_seed_share_their_batches_and_starting_values(started, net, baseline):
    ours, theirs, reseeded = started(net), started(baseline), started(baseline, seed=1)
    shared = ours.net.params.keys() & theirs.net.params.keys()
    assert len(shared) > 30
    assert all(all(map(torch.equal, ours.net.params[name], theirs.net.params[name])) for name in shared)
    assert torch.equal(ours.feed(3)["label"], theirs.feed(3)["label"])
    weights = theirs.net.params
    assert not torch.equal(weights["conv4_3"][0], reseeded.net.params["conv4_3"][0])
    assert not torch.equal(weights["conv4_3"][0], weights["conv4_2"][0])


@pytest.mark.parametrize(
    ("net", "most"),
    [("bdig-embed-57", 0.2), ("bdig-rates-12", 0.2), ("bdig-product", 0.001), ("bdig-lam", 0.001), ("bdig-ram", 0.001)],
)
def test_a_module_starts_with_nearly_the_features_of_setting_r(started, net, most):
    assert change(started(net), started("setting-r"), ["P2", "P4", "P5"]) < most


def test_foreground_attention_starts_with_the_baselines_maps(started):
    assert change(started("ganet-fa"), started("ganet-baseline"), ["score", "location"]) == 0


@pytest.mark.parametrize("net", ["ganet-se", "ganet-early", "ganet-mixed", "ganet-late"])
def test_gates_start_open(started, net):
    """The GC block adds exactly zero at the start, so its net is the same merge without any gate."""
    assert change(started(net), started("ganet-gc"), ["merge1"]) < 0.15


def test_a_smaller_batch_updates_on_the_same_images(started):
    whole, split = started("setting-r"), started("setting-r", batch=2)
    assert (split.param.iter_size, split.param.clip_gradients) == (4, 4 * whole.param.clip_gradients)
    parts = [split.feed(number)["data"] for number in split.world.batch_numbers(5)]
    assert torch.equal(torch.cat(parts), whole.feed(5)["data"])


@pytest.mark.parametrize(("batch", "iter_size"), [(1, 16), (2, 8), (5, 4), (8, 2), (16, 1), (32, 1)])
def test_the_papers_update_keeps_its_16_images(batch, iter_size):
    schedule = recipe_of("bdig", "paper").in_batches_of(batch).schedule
    assert (schedule.batch, schedule.solver["iter_size"]) == (batch, iter_size)


def test_stored_statistics_are_current_after_a_shortened_run(started):
    solver = started("setting-r", iterations=40)
    for _ in range(40):
        solver.step()
    layers = [node.module for node in solver.net.nodes if node.type == "BatchNorm"]
    stored = torch.cat([layer.statistics()[0] for layer in layers])
    for layer in layers:  # measure them again with the final weights, on the last batches
        layer.fraction = 1
        for blob in layer.buffers():
            blob.zero_()
    with torch.no_grad():
        for number in range(34, 40):
            solver.net(**solver.feed(number))
    mean, variance = (torch.cat(part) for part in zip(*(layer.statistics() for layer in layers), strict=True))
    assert ((stored - mean) ** 2 / variance).mean().sqrt() < 0.08


@pytest.mark.parametrize("net", ["bdig", "ganet"])
def test_the_wide_profile_has_the_papers_layers(net):
    def shapes(profile):
        definition = NETS[net].build(net, recipe_of(net, profile), 3, training=False)
        return [(layer.name, layer.type, layer.convolution_param.num_output) for layer in definition.layer]

    assert shapes("wide") == shapes("paper")
