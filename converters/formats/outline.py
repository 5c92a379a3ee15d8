"""A prototxt read without a schema, to say where its unknown fields are and what they hold."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf import text_format

_CLOSERS = {"{": "}", "<": ">"}


class Entry(NamedTuple):
    """One field of the file, with the lines that it spans. The value of a block is a list of entries."""

    name: str
    line: int
    last_line: int
    value: "list[Entry] | str | float | bool"


def outline(text: str, entries: list[Entry]) -> None:
    """Append the top-level entries. After a ParseError, `entries` ends with what was read of the broken one."""
    _read_block(text_format.Tokenizer(text.split("\n")), "", entries)


def _line(tokens: Any) -> int:
    return tokens.ParseErrorPreviousToken("").GetLine() or 0  # the tokenizer tells its position in no other public way


def _read_block(tokens: Any, closer: str, entries: list[Entry]) -> None:
    while not tokens.TryConsume(closer):
        if tokens.AtEnd():
            raise tokens.ParseErrorPreviousToken(f"the file ends where {closer!r} is due; is it truncated?")
        name = tokens.ConsumeIdentifier()
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                _read_value(tokens, name, entries)
                tokens.TryConsume(",")
        else:
            _read_value(tokens, name, entries)
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")


def _read_value(tokens: text_format.Tokenizer, name: str, entries: list[Entry]) -> None:
    line, token = _line(tokens), tokens.token
    if token not in _CLOSERS:
        entries.append(Entry(name, line, line, _read_scalar(tokens)))
        return
    tokens.NextToken()
    inner: list[Entry] = []
    try:
        _read_block(tokens, _CLOSERS[token], inner)
    finally:
        entries.append(Entry(name, line, _line(tokens), inner))


def _read_scalar(tokens: text_format.Tokenizer) -> str | float | bool:
    token = tokens.token
    if token.startswith(("'", '"')):
        return tokens.ConsumeString()
    if token in ("true", "false", "True", "False"):
        return tokens.ConsumeBool()
    if token.isidentifier():
        return tokens.ConsumeIdentifier()
    return tokens.ConsumeInteger() if token.lstrip("+-").isdigit() else tokens.ConsumeFloat()


def as_dict(value: list[Entry] | str | float | bool) -> Any:
    """Convert a block to a dict, in which a field that is given several times is a list."""
    if not isinstance(value, list):
        return value
    fields: dict[str, list[Any]] = {}
    for entry in value:
        fields.setdefault(entry.name, []).append(as_dict(entry.value))
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def with_messages(entries: list[Entry], message: Any) -> Iterator[tuple[Entry, Any]]:
    """Pair each entry with the sub-message that was parsed from it, or with None if it is not a known block."""
    seen: dict[str, int] = {}
    for entry in entries:
        field, part = message.DESCRIPTOR.fields_by_name.get(entry.name), None
        if field is not None and field.message_type is not None:
            index = seen[entry.name] = seen.get(entry.name, -1) + 1
            part = getattr(message, entry.name)
            part = part if hasattr(part, "DESCRIPTOR") else part[index]
        yield entry, part
