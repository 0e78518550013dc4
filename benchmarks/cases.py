"""The resizes and models that are measured, and what the plain exporter makes of them."""

import logging
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, ...]
    arguments: dict[str, Any]
    # The range of the height and the width, if they vary.
    varies: tuple[int, int] | None = None

    @property
    def descriptor(self) -> dict[str, Any]:
        dims = [
            *self.shape[:2],
            *(f"{self.varies[0]}..{n}..{self.varies[1]}" if self.varies else n for n in self.shape[2:]),
        ]
        return {"framework": "torch", "input": f"f32[{','.join(map(str, dims))}]", **self.arguments}

    @property
    def input(self) -> np.ndarray:
        return np.random.default_rng(0).random(self.shape, np.float32)

    def plain(self) -> Any:
        arguments = self.arguments

        class Resize(torch.nn.Module):
            def forward(self, x: torch.Tensor) -> torch.Tensor:
                return torch.nn.functional.interpolate(x, **arguments)

        dynamic = ({2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC},) if self.varies else None
        return plain_export(Resize(), self.input, dynamic_shapes=dynamic).model_proto


def plain_export(model: torch.nn.Module, x: np.ndarray, **options: Any) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.onnx.export(model.eval(), (torch.from_numpy(x),), opset_version=18, verbose=False, **options)


def dinov2() -> torch.nn.Module:
    import transformers

    return transformers.AutoModel.from_pretrained("facebook/dinov2-small")


def seeded_dinov2() -> torch.nn.Module:
    """DINOv2-small's layers with seeded weights, which take the same time and need no download."""
    import transformers

    torch.manual_seed(0)
    return transformers.Dinov2Model(transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518))


def segformer() -> torch.nn.Module:
    """SegFormer-B0 with seeded weights."""
    import transformers

    torch.manual_seed(0)
    return transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19))


FULL_HD, UHD, GRID = (1, 3, 1080, 1920), (1, 3, 2160, 3840), (1, 768, 37, 37)
MODELS = {
    "DINOv2-small, 224×308": (seeded_dinov2, (1, 3, 224, 308)),
    "SegFormer-B0, 256²": (segformer, (1, 3, 256, 256)),
}
BICUBIC = [
    Case("1080p → 224²", FULL_HD, {"size": (224, 224), "mode": "bicubic"}),
    Case("position grid 768×37² → 30×41", GRID, {"size": (30, 41), "mode": "bicubic"}),
    Case("decoder 64×64² → 128²", (1, 64, 64, 64), {"scale_factor": 2.0, "mode": "bicubic"}),
    Case("3×256² → 1024²", (1, 3, 256, 256), {"scale_factor": 4.0, "mode": "bicubic"}),
    Case("decoder 64×64² → 128², varying", (1, 64, 64, 64), {"scale_factor": 2.0, "mode": "bicubic"}, (16, 256)),
]
ANTIALIASED = [
    Case("1080p → 224², bicubic", FULL_HD, {"size": (224, 224), "mode": "bicubic", "antialias": True}),
    Case("4K → 640², bilinear", UHD, {"size": (640, 640), "mode": "bilinear", "antialias": True}),
    Case("600×800 → 256², bilinear", (1, 3, 600, 800), {"size": (256, 256), "mode": "bilinear", "antialias": True}),
    Case("position grid 768×37² → 30², bicubic", GRID, {"size": (30, 30), "mode": "bicubic", "antialias": True}),
    Case(
        "1080p → 224², bicubic, varying",
        FULL_HD,
        {"size": (224, 224), "mode": "bicubic", "antialias": True},
        (32, 4096),
    ),
    Case(
        "1080p × 0.25, bilinear, varying",
        FULL_HD,
        {"scale_factor": 0.25, "mode": "bilinear", "antialias": True},
        (32, 4096),
    ),
]
OTHERS = [
    Case("decoder 64×128² × 2, bilinear", (1, 64, 128, 128), {"scale_factor": 2.0, "mode": "bilinear"}),
    Case("decoder 64×64² × 1.7, bilinear", (1, 64, 64, 64), {"scale_factor": 1.7, "mode": "bilinear"}),
    Case("decoder 64×128² × 2, nearest", (1, 64, 128, 128), {"scale_factor": 2.0}),
    Case("decoder 256×26² → 64², nearest with ties", (1, 256, 26, 26), {"size": (64, 64)}),
    Case("decoder 64×50² → 99², nearest, varying", (1, 64, 50, 50), {"size": (99, 99)}, (16, 256)),
    Case("volume 8×32³ × 2, trilinear", (1, 8, 32, 32, 32), {"scale_factor": 2.0, "mode": "trilinear"}),
    Case("256×64² → 6², area", (1, 256, 64, 64), {"size": (6, 6), "mode": "area"}),
    Case("1080p → 270×480, area", FULL_HD, {"size": (270, 480), "mode": "area"}),
]
