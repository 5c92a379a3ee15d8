"""A third family needs no edit to the source: this one marks each cell of a grid that holds a vehicle's centre."""

import json
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn

from converters import Translation, register_layer
from converters.layers.registry import LAYER_TYPES
from repro.families import FAMILIES, NETS, Design, Family, register_family
from repro.net_builder import NetBuilder
from repro.recipe import MEAN, Augmentation, Recipe, Widths, adam
from repro.tables.catalog import TABLES
from repro.tables.table import Claim, Paper, Row, Table

CROP, STRIDE, SIDE = 96, 8, 28


class Centres(nn.Module):
    """1 in each cell that holds a box's centre."""

    def forward(self, labels, like):
        rows = labels.reshape(-1, 8)[labels.reshape(-1, 8)[:, 0] >= 0]
        x, y = ((rows[:, 3:5] + rows[:, 5:7]) / 2 * like.shape[2]).long().clamp(max=like.shape[2] - 1).T
        return torch.zeros_like(like).index_put((rows[:, 0].long(), 0 * x, y, x), torch.ones(())).detach()


class Peaks(nn.Module):
    """A square box on each local maximum."""

    def forward(self, logits):
        scores = logits[0, 0].sigmoid()
        y, x = (scores == nn.functional.max_pool2d(scores[None], 3, 1, 1)[0]).nonzero().T
        centres, ones = torch.stack([x, y], 1) + 0.5, torch.ones(len(x), 1)
        corners = torch.cat([centres - SIDE / STRIDE / 2, centres + SIDE / STRIDE / 2], 1)
        return torch.cat([0 * ones, ones, scores[y, x, None], corners / torch.tensor(scores.shape[::-1] * 2)], 1)


class Grid(Design):
    backbone = None

    def build(self, name, recipe, classes, training):
        net = NetBuilder(name, recipe)
        if training:
            net.add("ToyData", "data", tops=["data", "label"], data_param={"batch_size": recipe.schedule.batch})
        else:
            net.input(CROP, CROP)
        x = "data"
        for index, stride in enumerate((2, 2, 2, 1, 1)):
            x = net.conv_bn_relu(f"conv{index}", x, recipe.widths.neck, stride=stride)
        logits = net.conv("logits", x, 1, 1, bias_filler={"value": -3})
        if training:
            net.add("SigmoidCrossEntropyLoss", "loss", logits, net.add("ToyCentres", "centres", "label", logits))
        else:
            net.add("ToyPeaks", "found", logits)
        return net.net


def random_crop(image, rows, rng, focus, factor):
    extent = np.array(image.shape[1::-1])
    left, top = rng.integers(extent - CROP)
    rows[:, 2:6] = (rows[:, 2:6] * np.tile(extent, 2) - [left, top] * 2) / CROP
    centres = (rows[:, 2:4] + rows[:, 4:6]) / 2
    pixels = (image[top : top + CROP, left : left + CROP] - np.float32(MEAN)) / 64
    return pixels, rows[((centres >= 0) & (centres < 1)).all(1)]


class Toy(Family):
    name, title, paper = "toy", "Toy", "toy"
    nets: ClassVar = {"toy": Grid()}
    recipes: ClassVar = {
        "demo": Recipe(Widths(neck=16, filler="msra"), Augmentation(CROP, input_scale=1 / 64), adam(8, 300, 1e-2, 10))
    }
    data_layer, output_layer, one_class = "ToyData", "ToyPeaks", True

    def augmentation(self, layer, size):
        return random_crop


@pytest.fixture
def toy():
    registries = [(registry, dict(registry)) for registry in (FAMILIES, NETS, TABLES, LAYER_TYPES)]
    register_layer("ToyData", bottoms=0, tops=2)(lambda layer: Translation(None, [(8, 3, CROP, CROP), (1, 1, 1, 8)]))
    register_layer("ToyCentres", bottoms=2)(lambda layer: Centres())
    register_layer("ToyPeaks")(lambda layer: Peaks())
    register_family(Toy)
    rows, claims = (Row("GANet", "ganet-baseline"), Row("Toy", "toy")), (Claim("The toy wins", 1, 0, "+1"),)
    TABLES["toy1"] = Table(Paper("toy", "Toy", "toy_", by_class=False), 1, "a", "Which?", "none", rows, "map", claims)
    yield
    for registry, before in registries:
        registry.clear()
        registry.update(before)


def test_it_trains_and_scores(toy, uav_repro, small_voc, tmp_path):
    uav_repro("train", "toy", "--data", small_voc, "--profile", "demo", "--out", tmp_path)
    result = json.loads(uav_repro("eval", tmp_path, "--data", small_voc, "--json").stdout)
    assert list(result["boxes"]) == ["vehicle"] and result["metrics"]["map"] > 3


def test_it_stands_in_a_table(toy, uav_repro, small_voc, tmp_path):
    folders = ["--runs", tmp_path / "runs", "--results", tmp_path]
    uav_repro("table", "toy1", "--data", small_voc, "--profile", "demo", "--iterations", 5, *folders)
    page = (tmp_path / "toy_table1.md").read_text()
    assert "| [Toy]" in page and "Toy's setting" in page and "GANet's setting" in page and "The toy wins" in page
