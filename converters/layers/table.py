"""Prints the tables of layer types that end docs/layers.md."""

from converters.layers.registry import LAYER_TYPES, REFUSED_TYPES, describe_count

_TABLES = """\
| type | kind | bottoms | tops | remarks |
|---|---|---|---|---|
{rows}

| refused type | reason |
|---|---|
{refused}
| any other `Python` layer | needs a PyTorch module, registered under its `module.layer` |
"""


def layer_tables() -> str:
    rows = []
    for name, kind in LAYER_TYPES.items():
        package, _, group = kind.translate.__module__.rpartition(".")
        if package == "converters.layers":
            cells = (group.replace("_", " "), describe_count(kind.bottoms), describe_count(kind.tops), kind.note)
            rows.append(f"| `{name}` | {' | '.join(cells)} |")
    refused = [f"| `{name}` | {reason} |" for name, reason in REFUSED_TYPES.items()]
    return _TABLES.format(rows="\n".join(sorted(rows, key=str.lower)), refused="\n".join(refused))


if __name__ == "__main__":
    print(layer_tables(), end="")
