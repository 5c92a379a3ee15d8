"""The openly licensed data sets that `--data` takes by name: our choice of frames, from the publishers' originals."""

import os
from pathlib import Path

from repro.data.dataset import Dataset
from repro.data.notices import Notices
from repro.data.public.catalog import PUBLIC_SETS, PublicSet
from repro.data.public.download import downloaded, faulty_files
from repro.errors import ReproError

__all__ = ["PUBLIC_SETS", "read_by_name", "read_checkout"]


def read_by_name(name: str, notices: Notices) -> tuple[Dataset, Path]:
    """Return the data set and its folder in the cache, after downloading whatever that lacks."""
    folder = downloaded(PUBLIC_SETS[name])
    return PUBLIC_SETS[name].read(folder, notices), folder


def read_checkout(folder: Path, notices: Notices) -> Dataset | None:
    """Read a copy of a publisher's repository as the data set of that name, or return None for any other folder."""
    public = next((public for public in PUBLIC_SETS.values() if _is_checkout(folder, public)), None)
    if public is None:
        return None
    if faulty := faulty_files(public, folder):
        raise ReproError(
            f"{folder / faulty[0]}: is missing or differs from the original of {public.name}; "
            f"run `git checkout {public.commit}` in {folder}, or pass --data {public.name} to download it"
        )
    return public.read(folder, notices)


def _is_checkout(folder: Path, public: PublicSet) -> bool:
    return 2 * sum(os.path.isfile(folder / frame.image) for frame in public.frames) > len(public.frames)
