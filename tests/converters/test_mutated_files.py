"""Damaged files either work or raise CaffeError."""

import random
import re
import shutil
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf import text_format

from converters import CaffeError, Net, Solver
from converters.formats.blobs import encode_blob, read_mean
from converters.formats.prototxt import read_net, to_text
from converters.formats.schema import pb
from tests.converters.support import CASES, FORWARD_CASES, RECORDINGS, weights_of

NUMBERS = ["0", "-1", "1", "2", "3", "7", "-5", "0.5", "1e39", "nan", "2147483647", "4294967295", "9" * 30]


def mutated_text(text, rng):
    tokens = re.findall(r'"[^"]*"|[\w.+-]+|\S', re.sub("#.*", "", text))
    numbers = [index for index, token in enumerate(tokens) if token[-1].isdigit()]
    strings = [index for index, token in enumerate(tokens) if token[0] == '"']
    kind, anywhere = rng.random(), rng.randrange(len(tokens))
    if kind < 0.55 and numbers:
        tokens[rng.choice(numbers)] = rng.choice(NUMBERS)
    elif kind < 0.7 and strings:
        tokens[rng.choice(strings)] = tokens[rng.choice(strings)]
    elif kind < 0.85:
        colon = rng.choice([index for index, token in enumerate(tokens) if token == ":"])
        del tokens[colon - 1 : colon + 2]
    else:
        tokens[anywhere : anywhere + rng.choice([0, 1, 10**6])] = rng.choice([[], [rng.choice(tokens)], ["é\\"]])
    return " ".join(tokens)


def with_random_field(path, rng):
    """The net with one more field set, in one of the param blocks that it has."""
    net = read_net(path)
    blocks = [part for layer in net.layer for field, part in layer.ListFields() if field.name.endswith("_param")]
    block = rng.choice(blocks or [net.state])
    field = rng.choice(block.DESCRIPTOR.fields)
    with suppress(text_format.ParseError, ValueError):
        text_format.Merge(f"{field.name}: {rng.choice(NUMBERS)}", block)
    return to_text(net)


def mutated_bytes(content, rng):
    content, at = bytearray(content), rng.randrange(min(len(content), rng.choice([100, 10**9])))
    content[at : at + rng.choice([0, 1, 1, 4, 10**9])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
    return content


def refusals(attempt, count):
    refused = 0
    for _ in range(count):
        try:
            attempt()
        except CaffeError as error:
            assert "\n" not in str(error)
            refused += 1
    return refused


@pytest.mark.filterwarnings("ignore:.*has no weights for")
@pytest.mark.parametrize("seed", range(3))
def test_prototxts(seed, write):
    rng = random.Random(seed)

    def attempt():
        name = rng.choice(FORWARD_CASES)
        source = RECORDINGS / name / "net.prototxt"
        path = write(mutated_text(source.read_text(), rng) if rng.random() < 0.6 else with_random_field(source, rng))
        net = Net(path, rng.choice([None, weights_of(name)]), CASES[name]["phase"])
        if all(np.prod(shape) < 10**6 for node in net.nodes for shape in node.shapes):
            net(**np.load(RECORDINGS / name / "inputs.npz"))

    assert 0 < refusals(attempt, 250) < 250


@pytest.mark.filterwarnings("ignore:.*has no weights for")
@pytest.mark.parametrize("name", ["shared_params", "weights_hdf5", "bn_scale_relu_inplace"])
def test_weights(name, tmp_path):
    rng, path = random.Random(0), tmp_path / weights_of(name).name

    def attempt():
        path.write_bytes(mutated_bytes(weights_of(name).read_bytes(), rng))
        Net(RECORDINGS / name / "net.prototxt", path)

    assert refusals(attempt, 80)


def test_solvers_and_their_states(tmp_path):
    rng, folder = random.Random(0), shutil.copytree(RECORDINGS / "solver_resume", tmp_path / "case")
    state, feed = folder / CASES["solver_resume"]["solverstate"], dict(np.load(folder / "inputs.npz"))
    solver = Solver(folder / "solver.prototxt")

    def resume():
        (folder / "mutated").write_bytes(mutated_bytes(state.read_bytes(), rng))
        solver.restore(folder / "mutated")

    def start():
        (folder / "mutated").write_text(mutated_text((folder / "solver.prototxt").read_text(), rng))
        started = Solver(folder / "mutated")
        if started.param.iter_size < 10:
            started.step(**feed)

    assert refusals(resume, 80) and refusals(start, 80)


def test_mean_files(tmp_path):
    rng, stored = random.Random(0), pb.StoredBlob()
    encode_blob(np.ones((1, 3, 2, 2)), stored)

    def attempt():
        (tmp_path / "mean").write_bytes(mutated_bytes(stored.SerializeToString(), rng))
        read_mean(tmp_path / "mean")

    assert refusals(attempt, 80)
