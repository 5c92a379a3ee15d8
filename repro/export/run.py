"""What `uav-repro export` does: build, check, perhaps quantise, and write."""

from pathlib import Path

import onnx

from converters.files import write_atomically
from repro.data.dataset import Dataset
from repro.data.load import as_one_class
from repro.detection.datasets import detect_test_split, without_training_images
from repro.detection.detector import Detector
from repro.errors import ReproError
from repro.evaluation.counting import calibration_samples
from repro.evaluation.score import score
from repro.evaluation.summary import headline, main_ap
from repro.export.checking import check
from repro.export.model import OnnxDetector, build_model, finish_model
from repro.run_folder import RunFolder


def export_run(
    run: RunFolder, path: Path, dataset: Dataset, zoom: float | None, threshold: float | None, int8: bool
) -> None:
    """Write the run's model to `path`, once it agrees with `Detector` on images of `dataset`."""
    info, detector = run.read_info(), Detector.load(run.path, tile=False, zoom=zoom, device="cpu", exact=True)
    detector.seeks_zoom, steps = False, detector.preprocessing
    if zoom and steps.size:
        raise ReproError(f"--zoom does not apply to {run.path}, which warps each image to {steps.size[0]} pixels")
    threshold = info.count_threshold if threshold is None else threshold
    model = build_model(run, len(info.classes), steps, zoom)
    same, boxes, images = check(OnnxDetector(model, info.classes), detector, dataset.train or dataset.test, run.path)
    print(f"Checked against Detector on {images} images of {dataset.name}: {same} of {boxes} boxes agree")
    if int8:
        model = _quantize_and_compare(model, run, dataset, threshold)
    finish_model(model, info, threshold, zoom, "int8" if int8 else "float32")
    write_atomically(path, model.SerializeToString())
    print(f"Exported: {path} ({path.stat().st_size / 1e6:.1f} MB), which keeps scores above {threshold:.3f}")
    if not zoom and not steps.size:
        print("It does not search for a zoom. For another camera or altitude, give --zoom, as `detect` prints it.")


def _quantize_and_compare(
    model: onnx.ModelProto, run: RunFolder, dataset: Dataset, threshold: float
) -> onnx.ModelProto:
    from repro.export.quantization import milliseconds, quantized  # the quantiser takes a while to import

    if not (dataset.train and dataset.test):
        raise ReproError(f"{dataset.name}: --int8 needs training images to calibrate on, and test images to compare on")
    info, dataset = run.read_info(), without_training_images(dataset, run)
    dataset = as_one_class(dataset) if info.one_class else dataset

    def scored(detector: OnnxDetector) -> dict:
        return score(dataset, detect_test_split(detector, dataset, False, run.path), threshold)

    plain = OnnxDetector(model, info.classes)
    before = scored(plain)
    model = quantized(model, calibration_samples(dataset.train)[::3])
    small = OnnxDetector(model, info.classes)
    after, times = scored(small), milliseconds([plain, small], dataset.test)
    for precision, result, time in zip(("float32", "int8"), (before, after), times, strict=True):
        print(f"{precision:<8} {headline(dataset, result)}; {time:.1f} ms an image")
    change = after["metrics"][main_ap(after)] - before["metrics"][main_ap(before)]
    print(f"int8 changes AP by {change:+.2f}, and takes {times[1] / times[0]:.2f} times as long")
    return model
