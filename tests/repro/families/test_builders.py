from pathlib import Path

import pytest
import torch
from google.protobuf import text_format

from converters import Net
from converters.formats import pb
from converters.formats.prototxt import read_net
from repro.families import NETS, family_of, recipe_of
from repro.families.bdig.net import Bdig
from repro.families.files import net_files, paper_files
from repro.families.ganet.net import VOTING

PROTOTXT = Path(__file__).parents[3] / "prototxt"
AUTHORS_TYPES = {"AnnotatedData", "Input", "Convolution", "Deconvolution", "Pooling", "ReLU", "Sigmoid", "Softmax"}
AUTHORS_TYPES |= {"BatchNorm", "Scale", "Normalize", "Eltwise", "Concat", "Crop", "Flatten", "Permute", "Reshape"}
AUTHORS_TYPES |= {"PriorBox", "MultiBoxLoss", "DetectionOutput"}


def build(name, profile, training, classes=3):
    design = NETS[name]
    definition = design.build(name, recipe_of(name, profile), classes, training)
    return Net(name, phase="TRAIN" if training else "TEST", definition=definition)


def test_the_committed_prototxts_are_current():
    committed = {path.relative_to(PROTOTXT): path.read_text() for path in PROTOTXT.glob("*/*")}
    assert committed == paper_files(), "run: uav-repro prototxt --out prototxt"


@pytest.mark.parametrize("name", NETS)
def test_every_weight_that_should_learn_gets_a_gradient(name):
    torch.manual_seed(0)
    net = build(name, "demo", training=True)
    # A box for each size of anchor, so that every level has a positive.
    sides = [side / 320 for side in (16, 32, 64, 110, 128, 165, 215, 256, 290)]
    rows = [[index % 2, 1 + index % 3, 0, 0.05, 0.05, 0.05 + side, 0.05 + side, 0] for index, side in enumerate(sides)]
    for blob in net.parameters():  # a layer that starts at zero passes no gradient down until its first update
        blob.data += 0.01 * torch.randn_like(blob) * (blob.requires_grad and not blob.any())
    loss = net.loss(net(data=torch.randn(2, 3, 320, 320), label=torch.tensor(sorted(rows))[None, None]))
    loss.backward()
    assert loss.isfinite()
    weights = {name: blobs[0] for name, blobs in net.params.items() if blobs[0].requires_grad}
    assert all(weight.grad.isfinite().all() for weight in weights.values())
    assert [name for name, weight in weights.items() if not weight.grad.any()] == []


@pytest.mark.parametrize("name", [name for name in NETS if family_of(name).paper == "bdig"])
def test_bdig_nets_use_only_the_authors_layer_types(name):
    for file in ("train", "deploy"):
        assert {layer.type for layer in read_net(PROTOTXT / name / f"{file}.prototxt").layer} <= AUTHORS_TYPES


@pytest.mark.parametrize("name", ["ganet", "ganet-resnet50", "ganet-gc"])
@pytest.mark.parametrize("size", [(33, 47), (64, 90), (101, 54)])
def test_ganet_runs_at_any_size(name, size):
    score = build(name, "demo", training=False).run({"data": torch.randn(1, 3, *size)}, ["score"])["score"]
    assert score.shape == (1, 1, (size[0] + 1) // 2, (size[1] + 1) // 2)


def test_ssd300_has_its_8732_priors():
    (priors,) = (node for node in build("ssd300", "paper", training=False).nodes if node.name == "mbox_priorbox")
    assert priors.shapes[0] == (1, 2, 4 * 8732)


@pytest.mark.parametrize(
    ("folder", "design", "classes"),
    [
        ("bdig_setting_68", NETS["bdig-embed-3457"], 6),
        ("bdig_setting_2", Bdig(), 6),
        ("refinedet_320", NETS["refinedet"], 20),
    ],
)
def test_the_authors_snapshots_give_the_same_loss_in_our_nets(shared, tmp_path, folder, design, classes):
    torch.manual_seed(0)
    theirs = Net(shared / "caffe/zoo" / folder / "train.prototxt", phase="TRAIN")
    theirs.save(tmp_path / "snapshot.caffemodel")
    definition = design.build("ours", recipe_of("bdig", "paper"), classes, training=True)
    ours = Net("ours", tmp_path / "snapshot.caffemodel", "TRAIN", definition=definition)
    assert not ours.report.left_at_filler and not ours.report.unused

    def multipliers(net):
        specs = {(n.name, i): n.param_spec(i) for n in net.nodes for i in range(len(n.blobs))}
        return {key: (spec.lr_mult, spec.decay_mult) for key, spec in specs.items()}

    assert multipliers(ours) == multipliers(theirs)
    label = torch.tensor([[[[0, 1, 0, 0.1, 0.1, 0.4, 0.3, 0], [0, 5, 0, 0.3, 0.2, 0.9, 1, 0]]]])
    inputs = {"data": 50 * torch.randn(1, 3, 64, 64), "label": label}
    with torch.no_grad():
        torch.testing.assert_close(ours(**inputs), theirs(**inputs))


def fields_of(message):
    for field, value in message.ListFields():
        yield message.DESCRIPTOR.name, field.name
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from fields_of(part)


@pytest.mark.parametrize("name", [name for name in NETS if not name.startswith("ganet")])
def test_the_files_hold_only_what_the_authors_caffe_has(name, shared):
    known = {tuple(line.split("\t")[:2]) for line in (shared / "caffe/wire-format.tsv").read_text().splitlines()}
    kinds = {"solver.prototxt": pb.SolverParameter, "labelmap.prototxt": pb.LabelMap}
    for profile in family_of(name).recipes:
        files = net_files(name, NETS[name], recipe_of(name, profile), ["car", "bus"])
        parsed = {file: text_format.Parse(text, kinds.get(file, pb.NetParameter)()) for file, text in files.items()}
        assert {field for message in parsed.values() for field in fields_of(message)} <= known
        layers = [*parsed["train.prototxt"].layer, *parsed["deploy.prototxt"].layer]
        assert {layer.type for layer in layers} <= AUTHORS_TYPES and layers[0].transform_param.force_color


@pytest.mark.parametrize("profile", ["wide", "gpu", "paper"])
def test_at_a_low_rate_ganets_maps_can_reach_their_thresholds_before_their_weights_have_grown(profile):
    net = build("ganet", profile, training=False)
    net.refill(0)
    for head, threshold in (("score_logit", VOTING["mu"]), ("corners_logit", VOTING["epsilon"])):
        weights, bias = net.params[head]
        # The features come from BatchNorm and ReLU, so 1 is an ordinary value and 0 the least.
        highest = weights.clamp(min=0).flatten(1).sum(1) + bias
        assert (bias.sigmoid() < threshold).all() and (highest.sigmoid() > threshold).all()
