"""Prints the table of layer types from the registry: python -m converters.layers.table > docs/layers.md"""

from converters.layers.registry import LAYER_TYPES, REFUSED_TYPES, describe_count

_PAGE = """\
# Layer types

Every type below loads, trains and is written as PyTorch source. [converting.md](converting.md) says which have no ONNX
form and how to add a type; [caffe-differences.md](caffe-differences.md) lists the fields that are refused.
`python -m converters.layers.table > docs/layers.md` writes this page from the registry.

| type | kind | bottoms | tops | remarks |
|---|---|---|---|---|
{rows}

## Refused types

| type | reason |
|---|---|
{refused}
| `Python` | needs a PyTorch module, registered under its `module.layer` |
"""


def layer_page() -> str:
    rows = []
    for name, kind in LAYER_TYPES.items():
        package, _, group = kind.translate.__module__.rpartition(".")
        if package == "converters.layers":
            cells = (group.replace("_", " "), describe_count(kind.bottoms), describe_count(kind.tops), kind.note)
            rows.append(f"| `{name}` | {' | '.join(cells)} |")
    refused = [f"| `{name}` | {reason} |" for name, reason in REFUSED_TYPES.items()]
    return _PAGE.format(rows="\n".join(sorted(rows, key=str.lower)), refused="\n".join(refused))


if __name__ == "__main__":
    print(layer_page(), end="")
