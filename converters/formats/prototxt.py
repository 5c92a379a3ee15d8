"""Prototxt files: nets, solvers and label maps."""

from google.protobuf import text_format

from converters.errors import CaffeError
from converters.formats.files import PathLike, read_bytes
from converters.formats.schema import Message, pb
from converters.formats.upgrade import upgrade_net

MAX_PROTOTXT_BYTES = 64 << 20


def read_prototxt(path: PathLike, message: Message) -> Message:
    """Parse the file into `message`, and return it."""
    # Comments come in any encoding; what the parser reads is ASCII.
    text = read_bytes(path, MAX_PROTOTXT_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise CaffeError(f"{path}: not UTF-8 text (weights in the prototxt's place, or a file saved as UTF-16?)")
    try:
        return text_format.Parse(text, message)
    except text_format.ParseError as error:
        raise CaffeError(f"{path}:{str(error)[:300]}") from None


def read_net(path: PathLike) -> Message:
    """A NetParameter in today's form: `layer` entries only, with the inputs as Input layers."""
    return upgrade_net(read_prototxt(path, pb.NetParameter()), str(path))


def to_text(message: Message) -> str:
    return text_format.MessageToString(message, as_utf8=True)
