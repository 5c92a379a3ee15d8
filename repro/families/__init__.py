"""The kinds of detector. Each registers one `Family`, and nothing outside this package asks which one it has."""

from repro.families import bdig, ganet, ssd  # noqa: F401  (importing a family registers it)
from repro.families.family import (
    FAMILIES,
    NETS,
    Augment,
    Design,
    Family,
    data_layers,
    family_of,
    output_layers,
    recipe_of,
    register_family,
)
from repro.families.output import Found, Output

__all__ = [
    "FAMILIES",
    "NETS",
    "Augment",
    "Design",
    "Family",
    "Found",
    "Output",
    "data_layers",
    "family_of",
    "output_layers",
    "recipe_of",
    "register_family",
]
