"""Tell a damaged ONNX model from a fault of our own, once something unforeseen has been raised.

A model is not checked beforehand: ONNX's checker refuses much that the runtimes take, and that a repair is for.
"""

import os
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from halfpixel import files
from halfpixel.errors import HalfpixelError, UnavailableError, summary


@contextmanager
def diagnose_corrupt_onnx(*given: object) -> Iterator[None]:
    """Report an exception of another kind than ours as the fault of one of these, if that is a damaged ONNX model."""
    try:
        yield
    except HalfpixelError:
        raise
    except MemoryError as error:
        raise UnavailableError("there is not enough memory; free some, or declare smaller sizes") from error
    except Exception as error:
        for each in given:
            is_file = isinstance(each, str | os.PathLike) and Path(each).suffix.lower() == ".onnx"
            if (is_file or isinstance(each, onnx.ModelProto)) and (damage := _damage_of(each)):
                name = each if is_file else "the ONNX model"
                raise HalfpixelError(f"{name} is damaged ({damage}); copy or export it again") from error
        raise


def _damage_of(given: Any) -> str | None:
    try:
        source = given if isinstance(given, onnx.ModelProto) else files.expanded(given)
        model = onnx.load(source, load_external_data=False) if isinstance(source, Path) else source
        onnx.checker.check_model(source, full_check=True)
        for weight in model.graph.initializer:
            if weight.data_location != onnx.TensorProto.EXTERNAL:
                onnx.numpy_helper.to_array(weight)
    except Exception as error:
        return summary(error)
    return None


def require_text(message: Any) -> None:
    """Raise `ValueError` if a name in a model doesn't decode. Protobuf gives bytes for it, and can't write it again."""
    for field in message.DESCRIPTOR.fields:
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE):
            value = getattr(message, field.name)
            for item in value if isinstance(value, MutableSequence) else [value] * message.HasField(field.name):
                if isinstance(item, bytes):
                    raise ValueError(f"the {field.name} {item!r:.60} is not UTF-8")
                if field.type == field.TYPE_MESSAGE:
                    require_text(item)
