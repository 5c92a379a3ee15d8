"""Writing results/speed.md from the benchmark's record. Every verdict is computed from the figures beside it."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from repro.text import markdown, markdown_table

Part: TypeAlias = Mapping[str, Any]

TUNED, EAGER, OPENVINO_DEFAULT = "tuned", "PyTorch eager", "OpenVINO at its defaults"
ALONE, DRAWING, NOT_DRAWING = "net alone", "detect", "detect --no-draw"
_TITLES = {"bdig": "BDIG-Net", "refinedet": "RefineDet", "ganet": "GANet", "ganet-resnet50": "GANet on ResNet-50"}
_NOT_MEASURED = "not measured"


def _title(row: Part) -> str:
    return markdown(str(_TITLES.get(row["net"], row["net"])))


def _profile(row: Part) -> str:
    return str(row.get("profile", "paper"))


def _ms(value: float | None) -> str:
    return (
        _NOT_MEASURED
        if value is None
        else f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"
    )


def _over_best_peer(row: Part) -> float:
    return float(min(ms for name, ms in row["ms"].items() if name not in (TUNED, OPENVINO_DEFAULT)) / row["ms"][TUNED])


def _over_eager(row: Part, precision: str) -> float:
    return float(row["ms"][EAGER] / row["ms"][precision])


def _data_share(row: Part) -> float:
    return float((row["data_ms"] + row["matching_ms"]) / (row["data_ms"] + row["ms"][row["default"]]))


def _of_own_rate(row: Part, command: str) -> float:
    return float(row["ms"][ALONE] / row["ms"][command])


def _goal(what: str, values: Sequence[float], limit: float, form: str, at_least: bool) -> list[str]:
    """A goal is met only if every one of its measurements meets it."""
    goal = f"{'at least' if at_least else 'at most'} {form.format(limit)}"
    if not values:
        return [what, goal, _NOT_MEASURED, ""]
    passed = sum(value >= limit if at_least else value <= limit for value in values)
    span = " to ".join(dict.fromkeys(form.format(value) for value in (min(values), max(values))))
    return [what, goal, span, "yes" if passed == len(values) else f"no ({passed} of {len(values)})"]


def _goals(cpu: Part, gpu: Part) -> str:
    frames, steps, times = cpu.get("inference", ()), cpu.get("training", ()), "{:.2f}x"
    start = [(cpu["start"]["ms"]["first frame"] - cpu["start"]["ms"]["import torch"]) / 1e3] if cpu else []
    gpu_frames, gpu_steps = (
        [row for row in gpu.get(key, ()) if row["net"] == "bdig"] for key in ("inference", "training")
    )

    video = [_of_own_rate(row, DRAWING) for row in cpu.get("video", ())]

    def ratios(rows: Sequence[Part], profile: str) -> list[float]:
        return [_over_eager(row, row["default"]) for row in rows if row["profile"] == profile]

    def over_peers(profile: str, resnet: bool = False) -> list[float]:
        return [_over_best_peer(row) for row in frames if (_profile(row), "resnet" in row["net"]) == (profile, resnet)]

    differences = [row["difference"] for row in (*frames, *cpu.get("zoo", ()))]
    zoo = [_over_best_peer(row) for row in cpu.get("zoo", ())]
    rows = [
        _goal("CPU inference over the fastest peer, full-width VGG nets", over_peers("paper"), 3, times, True),
        _goal("The same, `cpu` profile", over_peers("cpu"), 2, times, True),
        _goal("The same, GANet on ResNet-50", over_peers("paper", resnet=True), 1.5, times, True),
        _goal("The same, each well-known net", zoo, 0.9, times, True),
        _goal("The same, their geometric mean", [statistics.geometric_mean(zoo)] if zoo else [], 1.2, times, True),
        _goal("CPU inference, difference from `Net`", differences, 1e-4, "{:.0e}", False),
        _goal("Second start to the first frame, beyond importing torch", start, 2, "{:.2f} s", False),
        _goal("CPU training over eager PyTorch, full width", ratios(steps, "paper"), 2, times, True),
        _goal("CPU training over eager PyTorch, `cpu` profile", ratios(steps, "cpu"), 3.5, times, True),
        _goal("Data, matching and mining in a CPU step", [_data_share(row) for row in steps], 0.15, "{:.1%}", False),
        _goal("`detect` on video, as a share of the net's own frame rate", video, 0.85, "{:.0%}", True),
        _goal("GPU: BDIG-Net's frame, NMS included", [row["ms"][TUNED] for row in gpu_frames], 2, "{:.2f} ms", False),
        _goal("GPU: training over eager PyTorch", ratios(gpu_steps, "paper"), 2, times, True),
        _goal("GPU: images a second", [row["images_per_second"] for row in gpu_steps], 1000, "{:,.0f}", True),
    ]
    return markdown_table(["", "goal", "measured", "met"], rows, text_columns=4)


def _conditions(part: Part) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in part["versions"].items())
    return markdown(
        f"{part['hardware']}; {versions}; commit {part['commit']}, {part['date']}; {part['seconds']} s in all."
    )


def _training(rows: Sequence[Part], extra: Mapping[str, Sequence[str]]) -> str:
    header = ["net", "profile", "batch", "size", "eager", "float32", "over eager", "bfloat16", "over eager", *extra]
    lines = []
    for index, row in enumerate(rows):
        cells = [_title(row), f"`{row['profile']}`", str(row["batch"]), str(row["size"]), _ms(row["ms"][EAGER])]
        for precision in ("float32", "bfloat16"):
            timed = precision in row["ms"]
            cells += [_ms(row["ms"].get(precision)), f"{_over_eager(row, precision):.2f}x" if timed else ""]
        lines.append(cells + [column[index] for column in extra.values()])
    return markdown_table(header, lines, text_columns=2)


def _inference(rows: Sequence[Part], second_column: str, cell: Callable[[Part], str]) -> list[str]:
    """Return the table of some nets' times, and a line for each peer that did not run one of them."""
    contestants = {name for row in rows for name in (*row["ms"], *row["absent"])}
    peers, apart = sorted(contestants - {TUNED, OPENVINO_DEFAULT}), list(contestants & {OPENVINO_DEFAULT})
    header = ["net", second_column, "size", "GFLOP", *peers, "`net.optimized()`", "over the fastest peer", "difference"]
    lines = (
        [_title(row), cell(row), str(row["size"]), f"{row['gflop']:g}"]
        + [_ms(row["ms"].get(name)) for name in (*peers, TUNED)]
        + [f"{_over_best_peer(row):.2f}x", f"{row['difference']:.0e}", *(_ms(row["ms"].get(name)) for name in apart)]
        for row in rows
    )
    absences = (
        f"{peer} did not run {_title(row)}: {markdown(why)}" for row in rows for peer, why in row["absent"].items()
    )
    return [markdown_table(header + apart, lines, text_columns=2), *dict.fromkeys(absences)]


def _source(row: Part) -> str:
    return f"[{markdown('/'.join(row['source'].split('/')[3:5]))}]({row['source']})" if "source" in row else ""


def _cpu(part: Part) -> list[str]:
    frames, steps, start = part["inference"], part["training"], part["start"]
    rounds = min(row.get("rounds", part["rounds"]) for row in frames)
    shares = {
        "data": [_ms(row["data_ms"]) for row in steps],
        "matching": [_ms(row["matching_ms"]) for row in steps],
        "their share": [f"{_data_share(row):.1%}" for row in steps],
    }
    return [
        _conditions(part),
        "### Inference",
        f"Milliseconds for one image, up to the heads, with random weights; medians of at least {rounds}. GFLOP counts "
        "the direct sums. The difference is the largest from `Net`, as a share of its blob's largest value.",
        *_inference(frames, "profile", lambda row: f"`{_profile(row)}`"),
        *(_inference(part["zoo"], "source", _source) if part.get("zoo") else ()),
        f"A new process that loads {_title(start)}'s weights and runs one frame of {start['size']} takes "
        f"{start['ms']['first frame'] / 1e3:.2f} s. One that only imports torch takes "
        f"{start['ms']['import torch'] / 1e3:.2f} s.",
        "### Training",
        "Milliseconds for forward, backward and update on one batch of generated scenes. Eager is `Solver` untuned, "
        "in float32. The tuned float32 step, the default on a CPU, runs on the Winograd kernels; the bfloat16 one runs "
        "on PyTorch's. Data is making one augmented batch from decoded images. Matching is the whole forward pass of "
        "the MultiBoxLoss layers, or drawing GANet's targets. Their share is of the float32 step plus the data.",
        _training(steps, shares),
        *(_video(part["video"]) if part.get("video") else ()),
    ]


def _video(rows: Sequence[Part]) -> list[str]:
    lines = []
    for row in rows:
        cells = [
            _title(row),
            f"`{row['profile']}`",
            "{}x{}".format(*row["size"]),
            str(row["frames"]),
            _ms(row["ms"][ALONE]),
        ]
        for command in (DRAWING, NOT_DRAWING):
            cells += [_ms(row["ms"][command]), f"{_of_own_rate(row, command):.0%}"]
        lines.append(cells)
    header = [
        "net",
        "profile",
        "video",
        "frames",
        ALONE,
        "`detect`",
        "of the net's rate",
        "`--no-draw`",
        "of the net's rate",
    ]
    return [
        "### Video",
        "Milliseconds a frame on a clip of generated scenes, with random weights and about 25 boxes a frame. The net "
        "alone is one call of `Detector` for each decoded frame. `detect` also decodes, draws, encodes, and writes its "
        "files and plot; it can pass 100% because it works on several frames at once.",
        markdown_table(header, lines, text_columns=3),
    ]


def _gpu(part: Part) -> list[str]:
    frames = markdown_table(
        ["net", "size", EAGER, "`net.optimized()`", "difference in float32", "difference in bfloat16"],
        (
            [_title(row), str(row["size"]), _ms(row["ms"][EAGER]), _ms(row["ms"][TUNED])]
            + [f"{row['differences'][precision]:.0e}" for precision in ("float32", "bfloat16")]
            for row in part["inference"]
        ),
    )
    return [
        _conditions(part),
        "### Inference",
        "Milliseconds for one image, NMS included, with random weights and the ARM set to pass one prior in fifty. "
        "The differences are those of the heads from `Net` on the CPU. Eager runs without TensorFloat-32.",
        frames,
        "### Training",
        "Milliseconds for one step on a ready batch. Images a second include augmentation, in the default precision.",
        _training(
            part["training"], {"images a second": [f"{row['images_per_second']:,.0f}" for row in part["training"]]}
        ),
    ]


def _own_nets(part: Part) -> list[str]:
    return ["## Nets given with `--net`", _conditions(part), *_inference(part["inference"], "source", _source)]


def _exact(part: Part) -> list[str]:
    rows = [
        [_title(row), f"`{row['profile']}`", work.format_map(row), str(row["size"]), _ms(row["ms"][EAGER])]
        for key, work in (("inference", "one image, NMS included"), ("training", "a training step on {batch}"))
        for row in part[key]
    ]
    header = ["net", "profile", "work", "size", "milliseconds"]
    return ["## With `--exact`", _conditions(part), markdown_table(header, rows, text_columns=3)]


def render(record: Part) -> str:
    cpu, gpu = record.get("cpu", {}), record.get("gpu", {})
    blocks = [
        "# Speed",
        "Written by `uav-repro bench` from [speed.json](speed.json). The contestants take turns within one run, and "
        "every ratio is one of medians. The peers compute in float32. OpenVINO at its defaults takes bfloat16 where "
        "the processor has it, and is in no ratio. The goals are judged on the latest run; the GPU's are for an H100.",
        _goals(cpu, gpu),
        "## CPU",
        *(_cpu(cpu) if cpu else ["Not measured. Run `uav-repro bench --device cpu`."]),
        *(block for part in record.get("other_cpus", ()) for block in ("## CPU, on another machine", *_cpu(part))),
        *(_own_nets(record["nets"]) if "nets" in record else ()),
        "## GPU",
        *(_gpu(gpu) if gpu else ["Not measured. Run `bash scripts/check_gpu.sh` on a machine with a GPU."]),
        *(block for key in sorted(record) if key.startswith("exact") for block in _exact(record[key])),
    ]
    return "\n\n".join(block.strip() for block in blocks) + "\n"
