import pytest
import torch

from converters import Solver
from converters.solver.muon import orthogonalised

NET = """
layer { name: "in" type: "Input" top: "x" top: "y"
        input_param { shape { dim: [4, 8, 6, 6] } shape { dim: [4, 2, 4, 4] } } }
layer { name: "wide" type: "Convolution" bottom: "x" top: "wide"
        convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "tall" type: "Convolution" bottom: "wide" top: "tall"
        convolution_param { num_output: 32 kernel_size: 1 weight_filler { type: "msra" } } }
layer { name: "head" type: "Convolution" bottom: "tall" top: "head"
        convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: "msra" } } }
layer { name: "loss" type: "EuclideanLoss" bottom: "head" bottom: "y" top: "loss" }
"""
INPUTS = {"x": torch.randn(4, 8, 6, 6, generator=torch.Generator().manual_seed(0)), "y": torch.ones(4, 2, 4, 4)}


def solver(folder, fields, tuned=False):
    path = folder / "solver.prototxt"
    usual = "type: 'Adam' base_lr: 0.01 momentum: 0.9 lr_policy: 'fixed' random_seed: 1"
    path.write_text(f"net_param {{ {NET} }} {usual} {fields}")
    return Solver(path, tuned=tuned)


def first_steps(trainer):
    before = {name: blobs[0].detach().clone() for name, blobs in trainer.net.params.items()}
    trainer.step(**INPUTS)
    return {name: weight - trainer.net.params[name][0].detach() for name, weight in before.items()}, before


@pytest.mark.parametrize("shape", [(16, 100), (100, 16), (24, 24)])
def test_singular_values_come_near_one_and_the_directions_stay(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(-3, -4.3, min(shape)) @ right
    result, zero = orthogonalised([matrix, torch.zeros(shape)])
    values = left.T @ result @ right.T
    assert values.diagonal().min() > 0.6 and values.diagonal().max() < 1.25
    assert (values - values.diagonal().diag()).abs().max() < 0.01 and not zero.any()


def test_thin_layers_stay_with_adam_and_only_the_others_decay(tmp_path):
    (adam, _), (plain, _), (decayed, weights) = (
        first_steps(solver(tmp_path, fields)) for fields in ("", "muon_scale: 0.2", "muon_scale: 0.2 muon_decay: 3")
    )
    assert torch.equal(adam["head"], decayed["head"])
    for name in ("wide", "tall"):
        largest = torch.linalg.matrix_norm(plain[name].flatten(1), 2) / max(plain[name].flatten(1).shape) ** 0.5
        assert largest == pytest.approx(0.01 * 0.2, rel=0.35) and (plain[name] * adam[name]).sum() > 0
        torch.testing.assert_close(decayed[name] - plain[name], 0.03 * weights[name])


def test_the_tuned_path_agrees_and_a_snapshot_resumes(tmp_path):
    plain, tuned = (solver(tmp_path, "muon_scale: 0.2", tuned) for tuned in (False, True))
    losses = [[each.step(**INPUTS) for _ in range(5)] for each in (plain, tuned)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2) and losses[0][-1] < losses[0][0]
    resumed = solver(tmp_path, "muon_scale: 0.2", tuned=True)
    resumed.restore(tuned.snapshot(tmp_path / "at"))
    assert [resumed.step(**INPUTS) for _ in range(3)] == [tuned.step(**INPUTS) for _ in range(3)]
