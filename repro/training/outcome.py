"""What `train` shows at its end: a plot of the loss, and the score on the held-out split."""

from pathlib import Path

import numpy as np

from repro.data.dataset import Dataset
from repro.detection.datasets import detect_test_split, without_training_images
from repro.detection.detector import Detector
from repro.errors import ReproError
from repro.evaluation.score import score
from repro.evaluation.summary import headline
from repro.machine import Compute
from repro.plotting import figure
from repro.run_folder import RunFolder
from repro.training.snapshots import read_log


def plot_loss(run: RunFolder) -> Path:
    """Draw each update's loss, and its mean over a fiftieth of the run."""
    log, path = read_log(run), run.path / "loss.png"
    iterations, losses = np.array([row[:2] for row in log]).reshape(-1, 2).T
    with figure(path, 6, 3.4) as canvas:
        axes = canvas.subplots()
        axes.plot(iterations, losses, color="0.8", linewidth=0.6, label="each update")
        if window := len(log) // 50:
            means = (np.convolve(values, np.ones(window) / window, "valid") for values in (iterations, losses))
            axes.plot(*means, label=f"mean of {window}")
        axes.set(xlabel="iteration", ylabel="training loss", title=run.read_info().net)
        axes.set_ylim(bottom=losses.min(initial=0))
        axes.legend(frameon=False)
    return path


def held_out_score(run: RunFolder, dataset: Dataset, compute: Compute) -> str:
    """The headline of `eval` as one line, or the reason why there is none."""
    if not dataset.test:
        return f"Not scored: {dataset.name} has no test images"
    try:
        dataset = without_training_images(dataset, run)
        detector = Detector.load(run.path, device=compute.device, exact=compute.exact)
        found = detect_test_split(detector, dataset, False, run.path)
        return headline(dataset, score(dataset, found, detector.threshold, 0))
    except ReproError as error:  # the training itself has succeeded
        return f"Not scored: {error}"
