"""The types that describe a paper's table: its rows, its figures and the claims that it makes."""

import re
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Paper:
    id: str  # starts the names of its tables, and is the name of the family that it introduces
    title: str
    script_prefix: str
    by_class: bool  # its tables show AP for each class; otherwise the count errors, and AP at two overlaps
    resolution: float = 1  # the smallest gain, in points, that a practical number of runs can be expected to decide


@dataclass(frozen=True)
class Row:
    label: str
    net: str  # a name in repro.families.NETS
    paper: tuple[float | None, ...] = ()  # the paper's own figures, in the order of the table's paper_columns
    kappa: int | None = None  # scores the net with this kappa in place of its own
    own: bool = False  # a user's net, which `--row` added


@dataclass(frozen=True)
class Claim:
    """A paper's claim that one row beats another. `better` and `worse` are indices into the table's rows."""

    text: str
    better: int
    worse: int
    gain: str  # as the paper reports it
    subset: str = ""  # the attribute value that the claim is about, such as "light=fog"
    simulated: str = ""  # the simulated condition that stands in for the subset where the data lacks it
    main: bool = False  # it is the paper's central claim, which the overview quotes

    @property
    def least_gain(self) -> float | None:
        """The paper's gain as a number: the lower end if it gives a range, and None if it gives no figure."""
        number = re.search(r"[\d.]+", self.gain)
        return float(number[0]) if number else None


@dataclass(frozen=True)
class Table:
    paper: Paper
    number: int
    title: str
    question: str
    dataset: str  # the data set that the paper measured it on
    rows: tuple[Row, ...]
    metric: str  # the metric by which rows are compared
    claims: tuple[Claim, ...] = ()
    paper_columns: tuple[str, ...] = ()
    paper_note: str = ""
    baseline: int = 0
    attributes: tuple[str, ...] = ()  # image attributes, such as light, whose values each get a column

    def with_own_row(self, net: str) -> "Table":
        """Add a user's net as the last row, with the claim that it beats the baseline."""
        claim = Claim(f"{net} beats the row “{self.rows[self.baseline].label}”", len(self.rows), self.baseline, "")
        return replace(self, rows=(*self.rows, Row(net, net, own=True)), claims=(*self.claims, claim))

    @property
    def simulates(self) -> bool:
        """Whether its nets are also tested in simulated night and fog."""
        return any(claim.simulated for claim in self.claims)

    @property
    def id(self) -> str:
        return f"{self.paper.id}{self.number}"

    @property
    def stem(self) -> str:
        return f"{self.paper.id}_table{self.number}"

    @property
    def name(self) -> str:
        return f"{self.paper.title} Table {self.number}"

    @property
    def script(self) -> str:
        return f"scripts/reproduce_{self.paper.script_prefix}table{self.number}.sh"
