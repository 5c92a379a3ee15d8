import pickle
import tempfile
from dataclasses import replace
from functools import partial

import numpy as np

from repro.data import pieces
from repro.data.images import read_image
from repro.data.pieces import with_large_images_cut
from tests.repro.data.layouts import write, write_image
from tests.repro.evaluation.cases import dataset, sample


def test_a_large_image_is_decoded_once_and_trains_in_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "LARGE_PIXELS", 10**6)
    # The second box lies across the edge at x = 512, with 6 of its 8 columns on the left.
    boxes, image, reads = [[100, 50, 108, 58], [506, 700, 514, 708]], np.zeros((2048, 2048, 3), np.uint8), []
    for label, (left, top, right, bottom) in enumerate(boxes, 1):
        image[top:bottom, left:right] = label
    large = replace(sample(boxes, [1, 2]), size=(2048, 2048), read=lambda: reads.append(1) or image)
    small = replace(sample([]), size=(80, 40))
    cut = with_large_images_cut(replace(dataset([large]), train=[large, small]))
    assert cut.test[0] is large and cut.train[-1] is small and not reads

    parts = cut.train[:-1]
    assert [part.boxes.tolist() for part in parts if len(part.boxes)] == [[[100, 50, 108, 58]], [[506, 188, 512, 196]]]
    assert len(parts) == 6
    for part in parts:
        pixels = part.read()
        assert pixels.shape == (512, 512, 3) and part.size == (512, 512)
        for label, (left, top, right, bottom) in zip(part.labels, part.boxes.astype(int), strict=True):
            assert (pixels[top:bottom, left:right] == label).all()
    assert len(reads) == 1
    assert pieces._piece(large, 512, 512, (512, 512)).ignore.tolist() == [[0, 188, 2, 196]]


def test_a_copy_in_a_worker_shares_the_decoded_pieces_and_no_file_is_left(monkeypatch, tmp_path):
    monkeypatch.setattr(pieces, "LARGE_PIXELS", 10**5)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write(tmp_path / "uav-repro-pieces-of-a-killed-run/owner", "")
    image = write_image(tmp_path / "map.png", (1024, 512))
    large = replace(sample([[100, 50, 108, 58]]), size=(1024, 512), read=partial(read_image, image))
    cut, other = (with_large_images_cut(replace(dataset([large]), train=[large])).train for _ in range(2))
    expected = read_image(image)
    assert np.array_equal(pickle.loads(pickle.dumps(cut))[0].read(), expected[:, :512])
    image.unlink()
    assert np.array_equal(cut[1].read(), expected[:, 512:])
    assert len(list(tmp_path.iterdir())) == 2
    del cut, other
    assert not list(tmp_path.iterdir())
