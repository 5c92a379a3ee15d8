"""Stanford Drone: videos with tracks. BDIG-Net's paper gives the number of frames it used, but not which."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.files import child, files_in, subfolders
from repro.data.notices import Notices
from repro.data.readers.samples import as_boxes, clip_boxes
from repro.data.readers.table import Table, by_frame
from repro.errors import ReproError

CLASSES = ("Car", "Bus", "Cart")
LABELS = {name: label for label, name in enumerate((*CLASSES, "Pedestrian", "Biker", "Skater"), 1)}
CREDIT = "Stanford Drone Dataset, Stanford CVGL, CC BY-NC-SA 3.0"
COLUMNS = "track, xmin, ymin, xmax, ymax, frame, lost, occluded, generated, label"
TRAIN_FRAMES, TEST_FRAMES = 3500, 831
TEST_EVERY = 5  # whole videos go to one side, since neighbouring frames are all but the same


class Video(NamedTuple):
    """A video and its vehicles. `frames`, `boxes` and `labels` have one row for each box."""

    name: str
    file: Path
    size: tuple[int, int]
    frames: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def read(folder: Path, notices: Notices) -> Dataset | None:
    label_folder = child(folder, "annotations")
    clips = [clip for scene in subfolders(label_folder) for clip in subfolders(scene)] if label_folder else []
    tracks = [path for clip in clips if (path := child(clip, "annotations.txt"))]
    if not tracks:
        return None
    video_folder = child(folder, "videos", "video")
    if not video_folder:
        raise ReproError(f"{folder}: has Stanford Drone's annotations, but no folder videos beside them")
    videos = [video for video in notices.build_each(lambda t: _video(t, video_folder, notices), tracks) if video]
    tested = range(len(videos))[TEST_EVERY - 1 :: TEST_EVERY] or range(len(videos))[1:][-1:]
    train = _even_frames([video for index, video in enumerate(videos) if index not in tested], TRAIN_FRAMES, notices)
    test = _even_frames([videos[index] for index in tested], TEST_FRAMES, notices)
    return Dataset("stanford-drone", CLASSES, train, test, "voc", credit=CREDIT, layout="Stanford Drone", held_out=True)


def _video(tracks: Path, video_folder: Path, notices: Notices) -> Video | None:
    name = "/".join(tracks.parts[-3:-1])
    files = files_in(child(video_folder, name) or video_folder / name, (".mov", ".mp4", ".avi"))
    if not files:
        notices.add("videos left out, with annotations but no video file", video_folder / name)
        return None
    from repro.data.video import video_facts  # PyAV is slow to import, and no other data set needs it

    width, height, length, _ = video_facts(files[0])
    table = Table(tracks, COLUMNS, LABELS)
    frames, labels = table.whole_numbers("frame", range(10**7)), table["label"].astype(np.int64)
    rows = np.arange(len(frames))
    for reason, dropped in (
        ("marked as lost", table["lost"] != 0),
        ("of pedestrians, bikers and skaters", labels > len(CLASSES)),
        ("of frames past the end of the video", frames >= length),
    ):
        notices.add(f"boxes left out, {reason}", tracks, int(dropped[rows].sum()))
        rows = rows[~dropped[rows]]
    boxes = as_boxes(table.box_columns("xmin")[rows])
    boxes, usable = clip_boxes(boxes, (width, height), lambda index: table.place(rows[index]), notices)
    if not usable.any():
        notices.add("videos left out, without a vehicle", files[0])
        return None
    return Video(name, files[0], (width, height), frames[rows[usable]], boxes[usable], labels[rows[usable]])


def _even_frames(videos: list[Video], count: int, notices: Notices) -> list[Sample]:
    """Pick `count` frames at even steps through all those that show a vehicle."""
    from repro.data.video import read_frame

    shown = [np.unique(video.frames) for video in videos]
    total, start, samples = sum(map(len, shown)), 0, []
    chosen = np.unique(np.arange(count) * total // count)
    for video, frames in zip(videos, shown, strict=True):
        wanted = frames[chosen[(start <= chosen) & (chosen < start + len(frames))] - start].tolist()
        start += len(frames)
        notices.add("frames with vehicles left out, between the chosen ones", video.file, len(frames) - len(wanted))
        objects = by_frame(video.frames, wanted, video.boxes, video.labels)
        samples += [
            Sample(
                id=f"{video.name}/{frame:06}",
                read=partial(read_frame, video.file, frame),
                size=video.size,
                boxes=boxes,
                labels=labels,
                difficult=np.zeros(len(boxes), bool),
                ignore=as_boxes([]),
                sequence=video.name,
                file=video.file,
            )
            for frame, (boxes, labels) in zip(wanted, objects, strict=True)
        ]
    return samples
