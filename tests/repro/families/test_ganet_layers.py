"""Each of GANet's layers against values worked out by hand."""

import math

import pytest
import torch

from repro.families.ganet.corner_voting import CornerVoting, region_means
from repro.families.ganet.maps import DiceLoss, GANetTargets, IoULoss


def targets(*boxes, images=1):
    """For 24 x 24 images and maps at stride 2, whose cells lie at 1, 3, 5 ..."""
    labels = torch.tensor([[0, 1, 0, *(edge / 24 for edge in box), 0] for box in boxes] or [[-1.0] * 8])
    return GANetTargets(2)(labels[None, None], torch.zeros(images, 3, 24, 24), torch.zeros(images, 1, 12, 12))


def cells(mask):
    return [tuple(cell) for cell in mask.nonzero().tolist()]


def test_target_maps():
    # 18 x 12 shrinks by 3.6 a side to x in 5.6..16.4 and y in 9.6..14.4.
    score, location, corners, presence = targets((2, 6, 20, 18), images=2)
    assert cells(score[0, 0]) == [(row, column) for row in (5, 6) for column in range(3, 8)]
    assert location[0, :, 5, 3].tolist() == pytest.approx([5, 5, 13, 7])
    assert cells(location[0].sum(0)) == cells(score[0, 0])
    # A corner is 6 x 4: the top left one is x in 2..8, y in 6..10.
    for corner, (rows, columns) in enumerate([(r, c) for r in ((3, 4), (7, 8)) for c in ((1, 2, 3), (7, 8, 9))]):
        assert cells(corners[0, corner]) == [(row, column) for row in rows for column in columns]
    assert presence.tolist() == [[1], [0]]
    assert not score[1].any() and not corners[1].any()


def test_a_tiny_box_still_gets_a_cell():
    assert cells(targets((9.5, 9.5, 11.5, 11.5))[0][0, 0]) == [(5, 5)]


def test_a_cell_in_two_cores_has_a_score_but_no_location():
    score, location, _, _ = targets((0, 0, 20, 20), (4, 0, 24, 20))
    assert score[0, 0, 5, 5] == 1 and not location[0, :, 5, 5].any()
    assert location[0, :, 5, 3].tolist() == pytest.approx([7, 11, 13, 9])


def test_a_batch_without_boxes():
    assert not any(target.any() for target in targets())


def test_dice_loss():
    predicted, target = torch.tensor([[[[0.5, 1]], [[0, 0.0]]]]), torch.tensor([[[[1.0, 0]], [[1, 0]]]])
    assert DiceLoss()(predicted, target) == pytest.approx(((1 - 1 / 2.5) + 1) / 2)


def test_iou_loss():
    # 4 x 4 against 2 x 8 overlap in 2 x 4, so IoU is 8 / 24. The second cell has no target.
    predicted = torch.tensor([[2.0, 9], [2, 9], [2, 9], [2, 9]]).view(1, 4, 1, 2).requires_grad_()
    target = torch.tensor([[1.0, 0], [4, 0], [1, 0], [4, 0]]).view(1, 4, 1, 2)
    assert IoULoss()(predicted, target).item() == pytest.approx(math.log(3), abs=1e-4)
    assert IoULoss()(predicted, 0 * target) == 0


def test_region_means_clip_to_the_map():
    values = torch.arange(16.0).view(1, 4, 4)
    regions = torch.tensor([[[0.0, 0, 4, 4], [4, 2, 99, 4], [-9, -9, -5, -5]]])
    assert region_means(values, regions, 2).tolist() == [[2.5, 6.5, 0]]


@pytest.mark.parametrize(("kappa", "kept"), [(0, 2), (1, 2), (2, 1), (3, 1), (4, 0)])
def test_corner_voting(kappa, kept):
    score, location, corners, _ = targets((0, 0, 12, 12), (12, 12, 24, 24))
    score[..., 6:, :] *= 0.9
    corners[0, 3] = 0  # neither box has its bottom right corner,
    corners[0, 1:, 6:] *= 0.29  # and the second has only the top left one above epsilon
    voting = CornerVoting(stride=2, mu=0.8, nms=0.2, epsilon=0.3, kappa=kappa, votes=True)
    rows, votes = voting(torch.zeros(1, 3, 24, 24), score, location, corners)
    # Each core has four cells, so its score is its mean times 4 / 8, or 3.6 / 7.6.
    expected = [[0, 1, 4 / 8, 0, 0, 0.5, 0.5], [0, 1, 0.9 * 3.6 / 7.6, 0.5, 0.5, 1, 1]][:kept] or [[0] + [-1.0] * 6]
    torch.testing.assert_close(rows[0, 0], torch.tensor(expected))
    assert votes.tolist() == [3, 1][:kept]
