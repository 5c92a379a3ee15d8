"""Data by name, against a server on this machine that holds a small repository."""

import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from repro.data.load import load_dataset
from repro.data.public import PUBLIC_SETS, download
from repro.errors import ReproError
from tests.repro.data.layouts import content_of, write, write_image, xml

NAME = Path("hit-uav")
CAR = [("Car", 16, 8, 32, 24)]
FRAMES = {"0_60_30_0_00001": ("train", "a"), "0_60_30_0_00002": ("train", "a"), "1_120_80_0_00900": ("test", "b")}
EXPECTED = {split: {stem: CAR for stem in FRAMES if FRAMES[stem][0] == split} for split in ("train", "test")}


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """`requests` lists the files that were asked for, and `faults` holds the next answers to go wrong."""
    public = PUBLIC_SETS["hit-uav"]
    repository, rows = tmp_path / "host" / public.repository / public.commit, ["header"]
    for stem in [*FRAMES, "0_60_30_0_00003"]:  # the last is not one of ours
        image = write_image(repository / f"normal_xml/JPEGImages/{stem}.jpg")
        labels = write(repository / f"normal_xml/Annotations/{stem}.xml", xml([*CAR, ("Person", 1, 1, 5, 5)]))
        checksums = [download.checksum(path.name, path.read_bytes()) for path in (image, labels)]
        rows += [",".join([image.name, *FRAMES[stem], *checksums])] if stem in FRAMES else []
    state = SimpleNamespace(repository=repository, requests=[], faults=[])

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path.rpartition("/")[2])
            if not state.faults:
                return super().do_GET()
            self.send_response(state.faults.pop())
            self.send_header("Content-Length", "100")  # and nothing follows
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "host"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setitem(PUBLIC_SETS, "hit-uav", replace(public, frame_list=write(tmp_path / "l.csv", "\n".join(rows))))
    monkeypatch.setenv(download.MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "_PAUSES", (0, 0))
    monkeypatch.setattr(download, "_THREADS", 1)
    monkeypatch.chdir(tmp_path)
    yield state
    server.shutdown()
    server.server_close()


def test_only_our_frames_are_downloaded_and_only_once(publisher, capsys):
    dataset = load_dataset(NAME)
    assert capsys.readouterr().err.startswith("hit-uav: 3 images with labels, 96 MB. Licence: CC BY 4.0")
    assert content_of(dataset) == EXPECTED and dataset.public and "Suo et al." in dataset.credit
    assert (dataset.test[0].sequence, *dataset.test[0].attributes.values()) == ("b", "night", "high", "bird")
    assert load_dataset(NAME).fingerprint() == dataset.fingerprint()
    assert sorted(publisher.requests) == sorted(stem + suffix for stem in FRAMES for suffix in (".jpg", ".xml"))


def test_a_download_resumes_and_mends_a_damaged_file(publisher, tmp_path):
    last = publisher.repository / "normal_xml/Annotations/1_120_80_0_00900.xml"
    last.rename(aside := tmp_path / "aside")
    with pytest.raises(ReproError, match=r"00900\.xml: File not found\. Run the command again"):
        load_dataset(NAME)
    aside.rename(last)
    write(next((tmp_path / "cache").rglob("*00001.jpg")), b"damaged")
    publisher.requests.clear()
    assert content_of(load_dataset(NAME)) == EXPECTED
    assert publisher.requests == ["0_60_30_0_00001.jpg", last.name]


def test_a_busy_server_and_a_broken_connection_are_tried_again(publisher):
    publisher.faults += [429, 200]
    assert content_of(load_dataset(NAME)) == EXPECTED and len(publisher.requests) == 8


def test_a_file_with_other_content_is_not_kept(publisher, tmp_path):
    write(publisher.repository / "normal_xml/JPEGImages/0_60_30_0_00001.jpg", "<html>Please log in</html>")
    with pytest.raises(ReproError, match=r"00001\.jpg: is not the published file"):
        load_dataset(NAME)
    assert not list((tmp_path / "cache").rglob("*00001.jpg"))


def test_a_checkout_serves_as_the_download_does(publisher):
    labels = publisher.repository / "normal_xml/Annotations/0_60_30_0_00001.xml"
    write(labels, labels.read_bytes().replace(b"\n", b"\r\n"))
    checkout = load_dataset(publisher.repository)
    assert (checkout.name, publisher.requests) == ("hit-uav", [])
    assert checkout.fingerprint() == load_dataset(NAME).fingerprint()
    write(labels, xml([]))
    with pytest.raises(ReproError, match=r"00001\.xml: is missing or differs .* `git checkout f8100db"):
        load_dataset(publisher.repository)


def test_a_folder_of_that_name_comes_first(publisher):
    for stem in "ab":
        write(write_image(NAME / f"{stem}.jpg").with_suffix(".xml"), xml(CAR))
    assert not load_dataset(NAME).public and not publisher.requests


@pytest.mark.parametrize(
    ("name", "train", "test", "sequences"), [("hit-uav", 1122, 232, 42), ("aerial-cars", 83, 31, 7)]
)
def test_the_lists_keep_each_sequence_on_one_side(name, train, test, sequences):
    sides = [[frame.sequence for frame in PUBLIC_SETS[name].frames if frame.split == side] for side in EXPECTED]
    assert (*map(len, sides), len(set(sides[0]) ^ set(sides[1]))) == (train, test, sequences)
