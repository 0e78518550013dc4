"""What each target accepts, as data."""

from __future__ import annotations

from enum import Enum

from halfpixel.errors import HalfpixelError, suggest


class Target(Enum):
    TENSORRT = "tensorrt"  # Exact on TensorRT and on ONNX Runtime.
    ONNXRUNTIME = "onnxruntime"

    @classmethod
    def named(cls, name: str) -> Target:
        names = [target.value for target in cls]
        if str(name).lower() not in names:
            raise HalfpixelError(f"unknown target '{name}'; {suggest(name, names)}")
        return cls(name.lower())

    @property
    def has_doubles(self) -> bool:
        return self is Target.ONNXRUNTIME

    def __str__(self) -> str:
        return "TensorRT" if self is Target.TENSORRT else "ONNX Runtime"
