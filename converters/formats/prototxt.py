"""Prototxt files: nets, solvers and label maps."""

import json
import re
from contextlib import suppress

from google.protobuf import text_format

from converters.errors import CaffeError, nearest
from converters.files import PathLike
from converters.formats.files import read_bytes
from converters.formats.outline import Entry, as_dict, outline, with_messages
from converters.formats.schema import Message, pb
from converters.formats.upgrade import upgrade_net
from converters.limits import MAX_PROTOTXT_BYTES

# Fields of any fork that only choose an implementation, a precision, a cache, a seed or a file's encoding.
_IGNORED_FIELDS = {
    *("engine", "store_blobs_in_old_format", "solver_data_type", "debug", "eltwise_mem_sharing", "reduce_buckets"),
    *(
        f"{scope}{way}_{what}"
        for scope in ("", "default_")
        for way in ("forward", "backward")
        for what in ("type", "math")
    ),
    *(f"{scope}{what}_override" for scope in ("", "default_") for what in ("conv_algos", "cudnn_math")),
    *("cudnn_convolution_algo_seeker", "global_grad_scale", "global_grad_scale_adaptive", "use_gpu_transform"),
    *("cache", "precache", "threads", "parser_threads", "random_seed"),
}
_LAYER_KINDS = (pb.LayerParameter, pb.V1LayerParameter)


def read_prototxt(path: PathLike, message: Message) -> Message:
    """Parse the file into `message`, and return it.

    A layer keeps the fields that the schema lacks in `unknown_field`: whether they are a fault depends on its type,
    and on whether the phase includes it.
    """
    # Comments come in any encoding; what the parser reads is ASCII.
    text = read_bytes(path, MAX_PROTOTXT_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise CaffeError(f"{path}: not UTF-8 text (weights in the prototxt's place, or a file saved as UTF-16?)")
    text = re.sub("\r\n?", "\n", text)  # a lone CR must end a comment too
    with suppress(text_format.ParseError, ValueError):
        return text_format.Parse(text, message)
    message.Clear()
    entries: list[Entry] = []
    try:
        outline(text, entries)
        text_format.Parse(text, message, allow_unknown_field=True)
    except text_format.ParseError as error:
        raise _syntax_error(path, error, entries) from None
    except (RecursionError, ValueError):
        raise CaffeError(f"{path}: not a prototxt: its blocks nest too deeply, or a value is out of range") from None
    _account_for_unknown(path, entries, message)
    return message


def _syntax_error(path: PathLike, error: text_format.ParseError, entries: list[Entry]) -> CaffeError:
    line = error.GetLine() or 0
    cause = re.sub(r"^\d+:\d+ : ('.*?': )?", "", str(error), flags=re.DOTALL)
    if unknown := re.search(r'LayerType" has no value named (\w+)', cause):
        known = pb.V1LayerParameter.LayerType.keys()
        cause = f"unknown layer type {unknown[1]}; the nearest known is {nearest(unknown[1], known)}"
    around = [entry for entry in entries if entry.name in ("layer", "layers") and entry.line <= line <= entry.last_line]
    fields = as_dict(around[0].value) if len(around) == 1 else None
    layer = f"layer {fields['name']!r}: " if isinstance(fields, dict) and "name" in fields else ""
    return CaffeError(f"{path}:{line}: {layer}{cause[-300:]}")


def _account_for_unknown(
    path: PathLike, entries: list[Entry], message: Message, layer: Message | None = None, prefix: str = ""
) -> None:
    """Record each unknown field of a layer in its `unknown_field`. Outside a layer, an unknown field is an error."""
    if layer is None and isinstance(message, _LAYER_KINDS):
        layer, prefix = message, ""
    known = message.DESCRIPTOR.fields_by_name
    for entry, part in with_messages(entries, message):
        if part is not None and isinstance(entry.value, list):
            _account_for_unknown(path, entry.value, part, layer, f"{prefix}{entry.name}.")
        elif entry.name in known or entry.name in _IGNORED_FIELDS:
            continue
        elif layer is not None:
            value, hint = json.dumps(as_dict(entry.value)), nearest(entry.name, known)
            layer.unknown_field.add(name=prefix + entry.name, line=entry.line, json=value, nearest=hint)
        else:
            kinds = {"net": pb.NetParameter, "solver": pb.SolverParameter}
            others = [name for name, kind in kinds.items() if entry.name in kind.DESCRIPTOR.fields_by_name]
            hint = f"the nearest known is {nearest(entry.name, known)!r}"
            hint = f"is this a {others[0]}'s prototxt?" if others and not prefix else hint
            raise CaffeError(f"{path}:{entry.line}: unknown field {prefix + entry.name!r}; {hint}")


def read_net(path: PathLike) -> Message:
    """Read a net and upgrade it to the current format: `layer` entries only, with the inputs as Input layers."""
    return upgrade_net(read_prototxt(path, pb.NetParameter()), str(path))


def to_text(message: Message) -> str:
    return text_format.MessageToString(message, as_utf8=True)
