"""Message classes for caffe.proto, as attributes of `pb`."""

import copyreg
from importlib.resources import files
from types import SimpleNamespace
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The classes are made at run time, so a type checker cannot see their fields.
Message: TypeAlias = Any

# A pool of our own, so that another caffe_pb2 can live in the same process.
_compiled = descriptor_pb2.FileDescriptorSet.FromString((files(__package__) / "caffe.desc").read_bytes())
_schema = descriptor_pool.DescriptorPool().AddSerializedFile(_compiled.file[0].SerializeToString())

pb = SimpleNamespace(
    **{name: message_factory.GetMessageClass(message) for name, message in _schema.message_types_by_name.items()}
)


def _unpickle(name: str, content: bytes) -> Message:
    return getattr(pb, name).FromString(content)


# pickle finds a class by importing it, which fails for classes that are made at run time.
for _kind in vars(pb).values():
    copyreg.pickle(_kind, lambda message: (_unpickle, (message.DESCRIPTOR.name, message.SerializeToString())))


def enum_name(message: Message, field: str) -> str:
    """The name of an enum field's value, such as "MAX"."""
    return message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name


def optional(message: Message, field: str) -> Any:
    """A field's value, or None where the file does not set it."""
    return getattr(message, field) if message.HasField(field) else None
