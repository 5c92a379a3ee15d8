"""The tables of "Guided Attention Network for Object Detection and Counting on Drones", with the figures we have."""

from dataclasses import replace

from repro.tables.table import Claim, Paper, Row, Table

PAPER = Paper("ganet", "GANet", script_prefix="ganet_", by_class=False, resolution=2)
_BACKBONES = (Row("VGG-16", "ganet"), Row("ResNet-50", "ganet-resnet50"))
_OTHERS = "The paper claims a lead over other methods. We do not train those, so no claim is tested here."
_BASELINE = Row("Baseline", "ganet-baseline")
_FROM_TEXT = "We have the paper's text but not this table, so only the figures that the text quotes are given."


def _benchmark(number: int, dataset: str, metric: str, note: str) -> Table:
    question = (
        f"How well does GANet detect and count vehicles with each backbone? The paper measures this on {dataset}."
    )
    return Table(PAPER, number, dataset, question, dataset, _BACKBONES, metric, paper_note=f"{note} {_OTHERS}")


TABLES = (
    replace(
        _benchmark(1, "UAVDT", "map70", _FROM_TEXT),
        rows=(_BACKBONES[0], replace(_BACKBONES[1], paper=(5.09, 8.16, 47.2))),
        paper_columns=("MAE", "RMSE", "AP@0.7"),
    ),
    _benchmark(
        2, "CARPK", "map", "The paper reports AP@0.5 of 90.2 and AP@0.7 of 74.9; we do not have its whole table."
    ),
    _benchmark(3, "PUCPR+", "map", "The paper's text reports the lowest MAE and RMSE of its table, without figures."),
    Table(
        PAPER,
        4,
        "components",
        "What do the noise augmentation, Background Attention (BA) and Foreground Attention (FA) each add?",
        "UAVDT",
        (
            _BASELINE,
            Row("+ noise", "ganet-bpnoise"),
            Row("+ BA", "ganet-ba"),
            Row("+ FA", "ganet-fa"),
            Row("+ noise, BA and FA", "ganet"),
        ),
        "map70",
        (
            Claim("Background Attention helps", 2, 0, "+3 to +4"),
            Claim("Foreground Attention helps", 3, 0, "+3 to +4"),
            Claim("Full GANet beats its baseline", 4, 0, "about +8", main=True),
        ),
        paper_note=f"{_FROM_TEXT} They are gains in AP@0.7, and stand beside each claim below.",
        attributes=("light", "altitude", "view"),
    ),
    Table(
        PAPER,
        5,
        "augmentation",
        "Do brightness noise and Perlin noise in training make the net better in poor light?",
        "UAVDT",
        (
            replace(_BASELINE, paper=(15.09,)),
            Row("+ brightness noise", "ganet-bnoise"),
            Row("+ Perlin noise", "ganet-pnoise", (21.18,)),
            Row("+ both", "ganet-bpnoise"),
        ),
        "map70",
        (
            Claim("Both kinds of noise together help", 3, 0, "+2"),
            Claim("Perlin noise helps in fog", 2, 0, "+6.1", subset="light=fog", simulated="fog"),
        ),
        ("AP@0.7 in fog",),
        _FROM_TEXT,
        attributes=("light",),
    ),
    Table(
        PAPER,
        6,
        "fusion and attention",
        "Where should Background Attention gate the features, and does it beat unsupervised channel attention?",
        "UAVDT",
        (
            Row("Plain FPN", "ganet-bpnoise"),
            Row("SE block", "ganet-se"),
            Row("GC block", "ganet-gc"),
            Row("BA, early fusion", "ganet-early"),
            Row("BA, mixed fusion", "ganet-mixed"),
            Row("BA, late fusion", "ganet-late"),
        ),
        "map70",
        (
            Claim("BA beats plain FPN", 3, 0, "not available"),
            Claim("BA beats the SE block", 3, 1, "not available"),
            Claim("BA beats the GC block", 3, 2, "not available"),
            Claim("Early fusion beats mixed fusion", 3, 4, "not available"),
            Claim("Early fusion beats late fusion", 3, 5, "not available"),
        ),
        paper_note="The paper's text ranks early fusion first, without figures. All rows use both kinds of noise.",
        attributes=("view",),
    ),
    Table(
        PAPER,
        7,
        "corner voting",
        "How many reliable corners (kappa) should a box need? All rows filter the detections of one trained net.",
        "UAVDT",
        tuple(Row(f"kappa = {k}", "ganet", {0: (41.81,), 1: (44.11,)}.get(k, ()), kappa=k) for k in range(5)),
        "map70",
        (Claim("Voting with kappa = 1 beats no voting", 1, 0, "+2.3"),),
        ("AP@0.7",),
        f"{_FROM_TEXT} The row kappa = 0 shows the paper's figure without Foreground Attention.",
    ),
)
