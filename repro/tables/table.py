"""The types that describe a paper's table: its rows, its figures and the claims that it makes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Paper:
    id: str  # starts the names of its tables, and is the name of the family that it introduces
    title: str
    script_prefix: str
    by_class: bool  # its tables show AP for each class; otherwise the count errors, and AP at two overlaps


@dataclass(frozen=True)
class Row:
    label: str
    net: str  # a name in repro.families.NETS
    paper: tuple[float | None, ...] = ()  # the paper's own figures, in the order of the table's paper_columns
    kappa: int | None = None  # scores the net with this kappa in place of its own


@dataclass(frozen=True)
class Claim:
    """A paper's claim that one row beats another. `better` and `worse` are indices into the table's rows."""

    text: str
    better: int
    worse: int
    gain: str  # as the paper reports it
    subset: str = ""  # the attribute value that the claim is about, such as "light=fog"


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
