"""Models by name: `hf:ID`, `timm:NAME`, `torchvision:NAME` and `ultralytics:FILE`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from halfpixel import progress
from halfpixel.errors import require
from halfpixel.files import AnyPath
from halfpixel.shapes.notation import parse_shape
from halfpixel.sources.hubs import huggingface, timm, torchvision, ultralytics
from halfpixel.sources.hubs.pretrained import Pretrained, require_own_weights
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source


class Hub(Protocol):
    """A library that has models by name."""

    def load_model(self, name: str, *, needs_weights: bool) -> Pretrained:
        """The module. Unless it `needs_weights`, they need not be downloaded."""


_HUBS: dict[str, Hub] = {"hf": huggingface, "timm": timm, "torchvision": torchvision, "ultralytics": ultralytics}


@dataclass(frozen=True)
class HubModel:
    """A model's name, with the prefix of its hub, and any `weights` in the place of its own."""

    prefix: str
    name: str
    weights: AnyPath | None = None

    @classmethod
    def named_by(cls, source: object, weights: AnyPath | None = None) -> "HubModel | None":
        prefix, colon, name = source.partition(":") if isinstance(source, str) else ("", "", "")
        return cls(prefix.lower(), name, weights) if colon and prefix.lower() in _HUBS else None

    def load(self, request: Request) -> Source:
        """The model in float32. Where nothing else gives a shape, the hub does."""
        pretrained = self.pretrained
        from halfpixel.sources.torch.model import load_torch

        if pretrained.shape and not (request.states_inputs or request.artefact_inputs):
            request = replace(request, shapes=(parse_shape([1, *pretrained.shape]),))
        return require_own_weights(pretrained, lambda: load_torch(pretrained.module, request, self.label))

    @property
    def label(self) -> str:
        return f"{self.prefix}:{self.name}"

    @cached_property
    def pretrained(self) -> Pretrained:
        require("torch", "halfpixel[torch]", purpose=self.label)
        progress.stage(f"Loading {self.label}")
        pretrained = _HUBS[self.prefix].load_model(self.name, needs_weights=self.weights is None)
        if self.weights is None:
            return pretrained
        from halfpixel.sources.torch.checkpoints import with_weights

        return Pretrained(with_weights(pretrained.module, self.weights), pretrained.shape)
