"""Counts against known tracks."""

import cv2
import numpy as np
import pytest

pytest.importorskip("norfair")

from repro import ReproError
from repro.data.dataset import Detections
from repro.data.scenes.traffic import VIEW, TrafficFrame, traffic_video
from repro.tracking.accuracy import degraded, tracked_counts, true_counts
from repro.tracking.camera import CameraMotion, transformed
from repro.tracking.line import Line
from repro.tracking.tracker import Tracker

SIZE = (640, 360)
UPRIGHT = (320, 0, 320, 360)


def cars(*centres, labels=None, score=0.9):
    boxes = np.tile(np.reshape(centres, (-1, 2)), 2) + np.array([-20, -9, 20, 9])
    scores = np.full(len(boxes), score, np.float32) - 0.01 * np.arange(len(boxes))
    return Detections(boxes.astype(np.float32), np.array(labels or [1] * len(boxes), int), scores)


def tracks_of(frames, line=UPRIGHT, times=None):
    tracker = Tracker(SIZE, 30, 0.5, Line(line, SIZE))
    for number, found in enumerate(frames):
        tracker.update(found, number, times[number] if times else number / 30, np.eye(3))
    tracker.finish()
    return tracker.confirmed


def totals(counts):
    return [counts.distinct, counts.forward + counts.backward]


def directions(tracks):
    return [crossing.direction for track in tracks for crossing in track.crossings]


@pytest.mark.parametrize(("rate", "dropped"), [(30, 0.3), (10, 0.1)])
@pytest.mark.slow
def test_counts_under_a_drifting_camera_are_within_5_percent(rate, dropped):
    frames, size, ends = list(traffic_video(7, 15, rate)), (VIEW, VIEW), (VIEW / 2, -20, VIEW / 2, VIEW)
    true = true_counts(frames, Line(ends, size))
    counted = tracked_counts(frames, degraded(frames, size, dropped, 0), rate, Line(ends, size))
    assert min(true) > 15 and totals(counted) == pytest.approx(totals(true), rel=0.05)


def test_counts_of_uavdts_tracks_with_dropped_and_jittered_boxes(shared):
    table, frames = np.loadtxt(shared / "data/labels-only/uavdt/GT/M1004_gt_whole.txt", delimiter=","), []
    for number in np.unique(table[:, 0]):
        ids, corners, sizes = np.split(table[table[:, 0] == number, 1:6], [1, 3], 1)
        boxes, labels = np.hstack([corners, corners + sizes]), np.ones(len(ids), int)
        frames.append(TrafficFrame(None, number / 30, ids[:, 0], boxes, labels, corners + sizes / 2))
    line = Line((0, 270, 1024, 270), (1024, 540))
    counted = tracked_counts(frames, degraded(frames, (1024, 540), 0.1, 0), 30, line, compensate=False)
    assert totals(counted) == pytest.approx(totals(true_counts(frames, line)), rel=0.05)


def test_the_camera_is_followed_through_a_fast_turn_without_drift():
    noise = np.random.default_rng(0).integers(0, 255, (100, 100, 3), np.uint8)
    ground, camera, points = cv2.resize(noise, (1400, 1400)), CameraMotion(), np.array([[100.0, 100], [800, 500]])
    moved = points
    for degrees in [0, 1, 3, 6, *range(10, 360, 7), 360]:
        view = cv2.getRotationMatrix2D((700, 700), degrees, 1) - [[0, 0, 220], [0, 0, 430]]
        moved = transformed(moved, camera.step(cv2.warpAffine(ground, view, (960, 540)), np.zeros((0, 4))))
    assert camera.lost_frames == 0 and moved == pytest.approx(points, abs=3)


def test_vehicles_on_bare_ground_are_not_taken_for_the_cameras_motion():
    camera = CameraMotion()
    for step in range(5):
        found, frame = cars(*[(60 * n + 4 * step, 40 * n) for n in range(1, 9)]), np.zeros((360, 640, 3), np.uint8)
        for left, top, right, bottom in found.boxes.astype(int):
            frame[top:bottom, left:right] = 255
        assert np.array_equal(camera.step(frame, found.boxes), np.eye(3))


@pytest.mark.parametrize(
    ("line", "velocity", "expected"),
    [
        (UPRIGHT, (4, 0), ["rightward"]),
        ((320, 360, 320, 0), (4, 0), ["rightward"]),
        (UPRIGHT, (-4, 0), ["leftward"]),
        ((0, 170, 640, 190), (0, 3), ["downward"]),
        ((640, 170, 0, 190), (0, -3), ["upward"]),
        ((320, 0, 320, 150), (4, 0), []),  # it passes beyond the line's end
    ],
)
def test_a_crossing_is_named_by_its_direction_in_the_picture(line, velocity, expected):
    tracks = tracks_of([cars(np.add((320, 180), np.multiply(velocity, step))) for step in range(-30, 30)], line)
    assert len(tracks) == 1 and directions(tracks) == expected
    assert all(abs(crossing.frame - 30) <= 1 for crossing in tracks[0].crossings)


def test_a_car_parked_on_the_line_never_crosses_it_and_is_remembered():
    jitter = np.random.default_rng(0).normal(0, 2, (400, 2))
    (track,) = tracks_of([cars() if 100 < n < 350 else cars((320, 180) + jitter[n]) for n in range(400)])
    assert not track.moved and not track.crossings


def test_a_car_keeps_its_id_under_a_bridge_and_over_dropped_frames():
    assert directions(tracks_of([cars() if 60 < n < 100 else cars((4 * n, 180)) for n in range(10, 150)])) == [
        "rightward"
    ]
    kept = [*range(10, 60), *range(85, 150)]
    assert len(tracks_of([cars((4 * n, 180)) for n in kept], times=[n / 30 for n in kept])) == 1


def test_two_classes_on_one_vehicle_make_one_track_of_the_likelier_class():
    frames = [cars((n, 50), (n + 1, 50), labels=[2, 1] if n % 4 else [1, 2]) for n in range(30, 90)]
    assert [track.label for track in tracks_of(frames)] == [2]


@pytest.mark.parametrize(("frames_of_ten", "score", "count"), [(10, 0.52, 1), (4, 0.52, 0), (4, 0.9, 1)])
def test_a_weak_box_counts_only_if_it_is_found_most_of_the_time(frames_of_ten, score, count):
    frames = [cars((99, 99), score=score) if n % 50 < 5 * frames_of_ten else cars() for n in range(500)]
    assert len(tracks_of(frames)) == count


@pytest.mark.parametrize("ends", [(5, 5, 5, 5), (0.5, 0, 0.5, 1), (900, 0, 900, 360), (0, 0, np.nan, 9)])
def test_a_line_that_nothing_could_cross_is_refused(ends):
    with pytest.raises(ReproError, match=r"in pixels.*\(640 x 360\), such as 320 0 320 360"):
        Line(ends, SIZE)
