"""The tables of "Bi-directional information guidance network for UAV vehicle detection", with its figures."""

from dataclasses import replace

from repro.data.known import XDUAV_CLASSES
from repro.tables.table import Claim, Paper, Row, Table

PAPER = Paper("bdig", "BDIG-Net", script_prefix="", by_class=True)
_COLUMNS = (*XDUAV_CLASSES, "mAP")
_TIMED = (*_COLUMNS, "ms")
_METRIC = "11-point AP at IoU 0.5, in percent; times are on a GTX 1080 Ti."
_SETTING_R = Row("Setting-R", "setting-r", (90.9, 90.5, 90.8, 90.2, 87.6, 90.9, 90.1))
_BASIC = (90.8, 90.5, 90.8, 90.1, 87.2, 99.5, 91.5)
_LAM = (91.3, 90.9, 92.3, 91.0, 90.9, 99.7, 92.7, 20)
_METHODS = (Row("SSD300", "ssd300"), Row("RefineDet", "refinedet"), Row("BDIG-Net", "bdig"), Row("GANet", "ganet"))
_COMPARISON_NOTE = (
    "The paper's figures for the other methods are not available to us. GANet is not in the paper's table; "
    "it knows one class only, so the rows are compared with all classes merged."
)

TABLES = (
    Table(
        PAPER,
        2,
        "baselines",
        "Do a shallower set of prediction layers (Modifying-R) and anchors fitted to vehicles (Setting-R) improve "
        "standard RefineDet?",
        "XDUAV",
        (
            Row("Standard RefineDet", "refinedet", (90.7, 90.4, 90.6, 79.4, 69.3, 89.6, 85.0)),
            Row("Modifying-R", "modifying-r", (90.8, 90.1, 90.7, 88.1, 76.7, 89.9, 87.7)),
            _SETTING_R,
        ),
        "map",
        (
            Claim("Predicting from conv3_3 instead of conv6_2 helps", 1, 0, "+2.7"),
            Claim("The fitted anchors help", 2, 1, "+2.4"),
        ),
        _COLUMNS,
        _METRIC,
    ),
    Table(
        PAPER,
        3,
        "layer embedding",
        "Into which backbone layers should the image pyramid's features be fused?",
        "XDUAV",
        (
            replace(_SETTING_R, label="none (Setting-R)"),
            Row("conv3_3, conv4_3, conv5_3, fc7", "bdig-embed-3457", (90.8, 90.5, 90.7, 90.3, 86.7, 97.3, 91.1)),
            Row("conv4_3, conv5_3, fc7", "bdig-embed-457", (90.9, 90.6, 90.9, 90.2, 87.9, 97.3, 91.3)),
            Row("conv5_3, fc7", "bdig-embed-57", _BASIC),
            Row("fc7", "bdig-embed-7", (90.8, 90.3, 90.8, 90.1, 87.3, 90.9, 90.1)),
        ),
        "map",
        (
            Claim("The image pyramid helps", 3, 0, "+1.4"),
            Claim("Embedding into the two deep layers beats all four", 3, 1, "+0.4"),
        ),
        _COLUMNS,
        f"{_METRIC} The first row is from the paper's Table 2.",
    ),
    Table(
        PAPER,
        4,
        "dilation rates",
        "Do parallel dilated convolutions in the feature transform module (FTM) help, and at which rates?",
        "XDUAV",
        (
            Row("r = 1", "bdig-embed-57", (*_BASIC, 17)),
            Row("r = 1, 2", "bdig-rates-12", (90.8, 90.6, 90.8, 90.5, 88.7, 99.7, 91.9, 18)),
            Row("r = 1, 3", "bdig-rates-13", (90.8, 90.6, 90.8, 90.4, 88.2, 99.2, 91.7, 20)),
            Row("r = 2, 3", "bdig-rates-23", (90.8, 90.5, 90.8, 90.3, 87.7, 99.2, 91.6, 21)),
            Row("r = 1, 2, 3", "bdig-rates-123", (90.8, 90.6, 90.9, 90.4, 88.5, 99.7, 91.8, 22)),
        ),
        "map",
        (Claim("Rates 1, 2 beat a single convolution", 1, 0, "+0.4"), Claim("Rates 1, 2 beat 1, 2, 3", 1, 4, "+0.1")),
        _TIMED,
        _METRIC,
    ),
    Table(
        PAPER,
        5,
        "spatial attention",
        "Does spatial attention on the fused features help, and does the light module (LAM) match the heavy one (RAM)?",
        "XDUAV",
        (
            Row("Without", "bdig-product", (90.8, 90.7, 90.9, 90.6, 89.2, 99.5, 92.0, 18)),
            Row("RAM", "bdig-ram", (91.1, 90.8, 91.6, 91.2, 90.7, 99.6, 92.5, 29)),
            Row("LAM", "bdig-lam", _LAM),
        ),
        "map",
        (Claim("LAM helps", 2, 0, "+0.7"), Claim("LAM beats RAM", 2, 1, "+0.2")),
        _TIMED,
        _METRIC,
    ),
    Table(
        PAPER,
        6,
        "channel attention",
        "Does the feature enhancement module (FEM) help, and what do all modules together add to Setting-R?",
        "XDUAV",
        (
            _SETTING_R,
            Row("Without FEM", "bdig-lam", _LAM),
            Row("FEM (full BDIG-Net)", "bdig", (91.3, 91.0, 93.0, 91.3, 91.2, 99.7, 92.9, 20)),
        ),
        "map",
        (Claim("FEM helps", 2, 1, "+0.2"), Claim("Full BDIG-Net beats Setting-R", 2, 0, "+2.8", main=True)),
        _TIMED,
        f"{_METRIC} The first row is from the paper's Table 2.",
        baseline=1,
    ),
    Table(
        PAPER,
        7,
        "comparison on XDUAV",
        "How does BDIG-Net compare with other real-time detectors trained under the same conditions?",
        "XDUAV",
        (_METHODS[0], replace(_METHODS[1], paper=(85.0,)), replace(_METHODS[2], paper=(92.9, 50)), _METHODS[3]),
        "vehicle",
        (Claim("BDIG-Net beats RefineDet", 2, 1, "+7.9"),),
        ("mAP", "FPS"),
        f"{_METRIC} RefineDet's figure is from the paper's Table 2. {_COMPARISON_NOTE}",
        baseline=1,
    ),
    Table(
        PAPER,
        8,
        "comparison on Stanford Drone",
        "Does BDIG-Net's lead over other real-time detectors hold on a second data set?",
        "Stanford Drone",
        (*_METHODS[:2], replace(_METHODS[2], paper=(91.1,)), _METHODS[3]),
        "vehicle",
        (Claim("BDIG-Net beats RefineDet on a second data set", 2, 1, "not available"),),
        ("mAP",),
        f"11-point AP at IoU 0.5, in percent. {_COMPARISON_NOTE}",
        baseline=1,
    ),
)
