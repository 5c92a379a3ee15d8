import pytest

from repro.tables import estimate
from repro.training.job import Setup


@pytest.mark.parametrize(
    ("on_gpu", "words"), [(False, "60 seconds"), (True, "7 minutes (up to 6 minutes of it to compile)")]
)
def test_compiling_counts_for_each_run_and_crop_size_on_a_gpu(scenes, monkeypatch, on_gpu, words):
    times = iter([60_200, 900, 200, 300])
    monkeypatch.setattr(estimate, "milliseconds", lambda step: next(times))
    monkeypatch.setattr(estimate, "_compiles_each_run", lambda solver: on_gpu)
    setup = Setup(scenes, "demo", changes={"iterations": 100})
    assert estimate.estimate([setup.job("bdig", seed) for seed in range(3)]) == words
