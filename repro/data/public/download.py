"""Downloading a public data set's frames into the cache, one checked file at a time, so that it resumes anywhere."""

import hashlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote

from converters.files import write_atomically
from repro.data.public.catalog import PublicSet
from repro.errors import ReproError

HOST = "https://raw.githubusercontent.com"
MIRROR_VARIABLE = "UAV_REPRO_DATA_MIRROR"  # names an address that serves OWNER/REPOSITORY/COMMIT/PATH in HOST's place
_PAUSES = (1, 5, 20)  # seconds before each new try of a file, when the server is busy or the connection breaks
_TIMEOUT = 30
_THREADS = 6
_MOST_BYTES = 32 << 20  # of one answer; no frame is nearly this large


def downloaded(public: PublicSet) -> Path:
    """Return the data set's folder in the cache. Files that are missing or damaged there are downloaded first."""
    from filelock import FileLock

    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uav-repro" / "data" / public.name
    if faulty_files(public, folder):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # of several commands that start together, one downloads
            if paths := faulty_files(public, folder):
                _download(public, paths, folder)
    return folder


def faulty_files(public: PublicSet, folder: Path) -> list[str]:
    """List the data set's files that `folder` lacks, or has with other content."""
    return [
        path
        for path, expected in _checksums(public).items()
        if not (folder / path).is_file() or checksum(path, (folder / path).read_bytes()) != expected
    ]


def checksum(path: str, content: bytes) -> str:
    # Git for Windows changes the line ends of text files in a checkout.
    text = path.endswith((".xml", ".txt"))
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if text else content).hexdigest()[:16]


def _checksums(public: PublicSet) -> dict[str, str]:
    pairs = (((frame.image, frame.image_checksum), (frame.labels, frame.labels_checksum)) for frame in public.frames)
    return dict(pair for both in pairs for pair in both)


def _download(public: PublicSet, paths: list[str], folder: Path) -> None:
    from rich.console import Console
    from rich.progress import track

    checksums = _checksums(public)
    address = f"{(os.environ.get(MIRROR_VARIABLE) or HOST).rstrip('/')}/{public.repository}/{public.commit}"
    rest = f" ({len(paths):,} of its {len(checksums):,} files are still needed)" * (len(paths) < len(checksums))
    print(
        f"{public.name}: {len(public.frames):,} images with labels, {public.megabytes} MB. Licence: {public.licence}.\n"
        f"Downloading from {address} into {folder}{rest}",
        file=sys.stderr,
    )

    def save(path: str) -> None:
        content = _get(f"{address}/{quote(path)}", public)
        if checksum(path, content) != checksums[path]:
            raise ReproError(f"{address}/{path}: is not the published file; is a proxy or a login page in the way?")
        write_atomically(folder / path, content)

    pool = ThreadPoolExecutor(_THREADS)
    try:
        finished = as_completed([pool.submit(save, path) for path in paths])
        for future in track(finished, public.name, len(paths), console=Console(stderr=True)):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _get(url: str, public: PublicSet) -> bytes:
    from urllib.request import urlopen

    pauses = list(_PAUSES)
    while True:
        try:
            with urlopen(url, timeout=_TIMEOUT) as answer:
                content = answer.read(_MOST_BYTES)
                if len(content) < min(int(answer.headers.get("Content-Length", 0)), _MOST_BYTES):
                    raise ConnectionError("the connection broke off")
                return content
        except (OSError, HTTPException, ValueError) as error:
            busy = isinstance(error, HTTPError) and (error.code == 429 or error.code >= 500)
            if not pauses or not (busy or isinstance(error, ConnectionError | TimeoutError | HTTPException)):
                raise ReproError(
                    f"{url}: {getattr(error, 'reason', error)}. Run the command again to go on from here, or clone "
                    f"github.com/{public.repository} and pass that folder to --data"
                ) from None
        time.sleep(pauses.pop(0))
