"""Pasting rows of vehicles into a view, and things that only look like them."""

from collections.abc import Sequence

import cv2
import numpy as np

from repro.data.collages.views import SIDE, Source, View, bounding_boxes, warped

_PATCH = 128  # the side of the square that holds one pasted thing


def paste_rows(view: View, donors: Sequence[Source], car: float, rng: np.random.Generator) -> None:
    """Vehicles nose to tail as on a road, or side by side as in a car park, whose rows may face each other."""
    place, heading, parked = rng.uniform(0, SIDE, 2), _heading(rng), rng.random() < 0.7
    shadow, gaps = rng.normal(0, 0.1 * car, 2), rng.uniform(0.05, 0.5)
    for _ in range(1 + (parked and rng.random() < 0.4)):
        if parked and rng.random() < 0.5:
            _paint_bays(view, place, heading, car, rng)
        _paste_row(view, donors, car, place, heading, parked, shadow, gaps, rng)
        place = place + car * rng.uniform(1.5, 1.9) * _unit(heading)


def _unit(angle: float) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle)])


def _paint_bays(view: View, place: np.ndarray, heading: float, car: float, rng: np.random.Generator) -> None:
    """The lines of a row of parking bays. An empty bay has a car's size and shape, and must not pass for one."""
    paint, along, across = view.image.copy(), 0.8 * car * _unit(heading), 0.8 * car * _unit(heading + np.pi / 2)
    for index in range(-3, 10):
        start, end = ((place + index * across + side * along).round().astype(int).tolist() for side in (-1, 1))
        cv2.line(paint, start, end, (235, 235, 235), 1, cv2.LINE_AA)
    for left, top, right, bottom in view.boxes.clip(0).astype(int):
        paint[top:bottom, left:right] = view.image[top:bottom, left:right]
    strength = rng.uniform(0.3, 1)
    view.image = cv2.addWeighted(paint, strength, view.image, 1 - strength, 0)


def _paste_row(
    view: View,
    donors: Sequence[Source],
    car: float,
    place: np.ndarray,
    heading: float,
    parked: bool,
    shadow: np.ndarray,
    gaps: float,
    rng: np.random.Generator,
) -> None:
    direction = heading + np.pi / 2 * parked
    for _ in range(rng.integers(1, 12)):
        donor = donors[int(rng.integers(len(donors)))]
        if not len(donor.upright):
            continue
        chances = donor.upright[:, 2] ** (1 if parked else 2)  # the sources have few vans, trucks and buses
        *centre, length, breadth, own_heading = rng.choice(donor.upright, p=chances / chances.sum())
        factor, turned = car / donor.car * rng.uniform(0.93, 1.07), heading + rng.normal(0, 0.04)
        step = factor * (breadth * rng.uniform(1.02, 1.6) if parked else length * rng.uniform(1.1, 1.8))
        step = step / 2 * _unit(direction)
        rectangle = np.array([*(place + step).round(), length * factor, breadth * factor, turned])
        place = place + 2 * step
        if rng.random() < gaps or not _is_free(view, rectangle):
            continue
        patch = warped(donor.image, np.array(centre), factor, turned - own_heading + np.pi * rng.integers(2), _PATCH)
        paint = np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.25, 3) * (rng.random() < 0.3))
        _paste(
            view, patch[..., rng.permutation(3) if rng.random() < 0.2 else slice(None)] * paint, rectangle, shadow, rng
        )
        view.boxes = np.vstack([view.boxes, bounding_boxes(rectangle[None])])


def paste_clutter(view: View, car: float, rng: np.random.Generator) -> None:
    """A row of skylights, panels, road markings or patches of ground, so that a pasted edge gives nothing away."""
    place, heading, shadow = rng.uniform(0, SIDE, 2), _heading(rng), rng.normal(0, 0.1 * car, 2) * rng.integers(2)
    length, breadth = car * np.exp(rng.normal([0.1, -0.6], 0.45)).clip(0.05, 2.8)
    patch = np.ones((_PATCH, _PATCH, 3)) * rng.uniform(20, 250) * np.exp(rng.normal(0, 0.15, 3))
    if rng.random() < 0.4 and not len(view.boxes):
        patch = warped(view.image, rng.uniform(64, SIDE - 64, 2), rng.uniform(1, 2), heading, _PATCH) * rng.uniform(
            0.5, 1.8
        )
    elif rng.random() < 0.6:  # panes or ribs
        y, x = np.mgrid[:_PATCH, :_PATCH] - _PATCH / 2
        across = heading + np.pi / 2 * rng.integers(2)
        ribs = np.sin((x * np.cos(across) + y * np.sin(across)) * rng.uniform(0.5, 2)) > rng.uniform(-0.5, 0.8)
        patch[ribs] *= rng.uniform(0.3, 1.5)
    direction = heading + np.pi / 2 * rng.integers(2)
    step = max(length, breadth) * rng.uniform(0.7, 2) * _unit(direction)
    for index in range(rng.integers(1, 7)):
        rectangle = np.array([*(place + index * step).round(), length, breadth, heading])
        if _is_free(view, rectangle):
            _paste(view, patch + rng.normal(0, 3, (_PATCH, _PATCH, 1)), rectangle, shadow, rng)


def _heading(rng: np.random.Generator) -> float:
    return rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.integers(2) * np.pi / 2 + rng.normal(0, 0.08)


def _is_free(view: View, rectangle: np.ndarray) -> bool:
    """Whether the thing fits its patch, has its centre in the view, and hides no vehicle's middle."""
    centres = (view.boxes[:, :2] + view.boxes[:, 2:]) / 2 - rectangle[:2]
    along, across = (np.abs(centres @ [np.cos(a), np.sin(a)]) for a in (rectangle[4], rectangle[4] + np.pi / 2))
    half = (view.boxes[:, 2:] - view.boxes[:, :2]).min(1) / 2
    hidden = (along < rectangle[2] / 2 + 1.5 * half) & (across < rectangle[3] / 2 + 0.55 * half)
    return bool(
        rectangle[2] < 0.9 * _PATCH and ((rectangle[:2] >= 0) & (rectangle[:2] < SIDE)).all() and not hidden.any()
    )


def _paste(view: View, patch: np.ndarray, rectangle: np.ndarray, shadow: np.ndarray, rng: np.random.Generator) -> None:
    """Blend the middle of `patch` into the view through a rounded rectangle, over its shadow."""
    x, y, length, breadth, heading = rectangle
    reach = min(int(length / 2 + breadth / 2 + np.abs(shadow).max()) + 2, _PATCH // 2)
    (left, right), (top, bottom) = ((max(int(at) - reach, 0), min(int(at) + reach, SIDE)) for at in (x, y))
    dy, dx = np.mgrid[top:bottom, left:right] + 0.5 - np.array([y, x])[:, None, None]

    def mask(dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        along = (dx * np.cos(heading) + dy * np.sin(heading)) / (length / 2)
        across = (dy * np.cos(heading) - dx * np.sin(heading)) / (breadth / 2)
        return ((1 - (along**8 + across**6) ** (1 / 6)) * breadth / 2 + 0.5).clip(0, 1)[..., None]

    ground = view.image[top:bottom, left:right] * (1 - rng.uniform(0.4, 0.6) * mask(dx - shadow[0], dy - shadow[1]))
    start_x, start_y = _PATCH // 2 + left - int(x), _PATCH // 2 + top - int(y)
    thing, cover = patch[start_y : start_y + bottom - top, start_x : start_x + right - left], mask(dx, dy)
    view.image[top:bottom, left:right] = (cover * thing + (1 - cover) * ground).clip(0, 255)
