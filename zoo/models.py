"""The architectures whose weights we can't download, each from its own library, unedited, with seeded weights."""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional

Factory = Callable[[], nn.Module]
IMAGES = (2, 3, 128, 128)


def seeded(*shapes: tuple[int, ...]) -> Callable[[Factory], Factory]:
    """Seed a model's weights, and fit its BatchNorm to inputs of these shapes, without which its output is constant."""

    def decorate(make: Factory) -> Factory:
        @wraps(make)
        def build() -> nn.Module:
            torch.manual_seed(0)
            model = make()
            return fit_norms(model, *(1.5 * torch.randn(shape) for shape in shapes))

        return build

    return decorate


def fit_norms(model: nn.Module, *inputs: torch.Tensor) -> nn.Module:
    """The model in eval mode, with the statistics of these inputs in its BatchNorm."""
    norms = [layer for layer in model.eval().modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        with torch.no_grad():
            model(*inputs)
    # A channel that was dead on these few inputs would amplify any other without bound.
    for norm in norms:
        norm.running_var += norm.running_var.mean()
    return model.eval()


def spread(model: nn.Module) -> nn.Module:
    """Weights that keep a signal's size. A library's own are so small that every score ties."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return model


def _yolo(name: str) -> nn.Module:
    from ultralytics import YOLO

    return YOLO(f"{name}.yaml").model


@seeded(IMAGES)
def yolo11() -> nn.Module:
    return _yolo("yolo11n")


@seeded(IMAGES)
def yolo11_seg() -> nn.Module:
    return _yolo("yolo11n-seg")


@seeded(IMAGES)
def rt_detr() -> nn.Module:
    backbone = transformers.RTDetrResNetConfig(
        hidden_sizes=[64, 128, 256, 512], depths=[1] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone, encoder_in_channels=[128, 256, 512], decoder_layers=2, num_queries=30
    )
    return spread(transformers.RTDetrForObjectDetection(config))


@seeded()
def depth_anything() -> nn.Module:
    sizes: dict[str, Any] = {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 4, "image_size": 518}
    backbone = transformers.Dinov2Config(**sizes, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    return spread(
        transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig(backbone_config=backbone))
    )


@seeded()
def dpt() -> nn.Module:
    sizes: dict[str, Any] = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}
    config = transformers.DPTConfig(
        **sizes, num_hidden_layers=4, backbone_out_indices=[0, 1, 2, 3], fusion_hidden_size=64
    )
    return spread(transformers.DPTForDepthEstimation(config))


def _sam() -> Any:
    sizes: dict[str, Any] = {"hidden_size": 96, "num_attention_heads": 3, "mlp_dim": 384, "num_hidden_layers": 2}
    config = transformers.SamConfig(
        vision_config={**sizes, "global_attn_indexes": [1], "image_size": 512},
        prompt_encoder_config={"image_size": 512},
    )
    return spread(transformers.SamModel(config))


@seeded()
def sam_encoder() -> nn.Module:
    encoder = _sam().vision_encoder
    for name, weight in encoder.named_parameters():
        if "pos" in name:
            nn.init.normal_(weight, std=0.1)
    return encoder


class _SamDecoder(nn.Module):
    """SAM from an embedding and points to its masks."""

    def __init__(self) -> None:
        super().__init__()
        self.sam = _sam()

    def forward(self, embedding: torch.Tensor, points: torch.Tensor) -> Any:
        return self.sam(image_embeddings=embedding, input_points=points)


@seeded()
def sam_decoder() -> nn.Module:
    return _SamDecoder()


@seeded(IMAGES)
def segformer() -> nn.Module:
    return transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19))


@seeded()
def mask2former() -> nn.Module:
    backbone = transformers.SwinConfig(embed_dim=24, depths=[1] * 4, num_heads=[1, 2, 4, 8], out_indices=[1, 2, 3, 4])
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone, encoder_layers=1, decoder_layers=3, num_queries=10
    )
    return transformers.Mask2FormerForUniversalSegmentation(config)


@seeded(IMAGES)
def upernet() -> nn.Module:
    backbone = transformers.ConvNextConfig(
        depths=[1] * 4, hidden_sizes=[48, 96, 192, 384], out_features=["stage1", "stage2", "stage3", "stage4"]
    )
    config = transformers.UperNetConfig(backbone_config=backbone, hidden_size=64, use_auxiliary_head=False)
    return transformers.UperNetForSemanticSegmentation(config)


@seeded()
def swin() -> nn.Module:
    return transformers.SwinForImageClassification(
        transformers.SwinConfig(depths=[2, 2], num_heads=[3, 6], num_labels=10)
    )


@seeded()
def clip_vision() -> nn.Module:
    return transformers.CLIPVisionModelWithProjection(transformers.CLIPVisionConfig(num_hidden_layers=2))


def _torchvision(name: str, **options: Any) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name, weights=None, **options)


@seeded(IMAGES)
def deeplabv3() -> nn.Module:
    return _torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None)


@seeded(IMAGES)
def lraspp() -> nn.Module:
    return _torchvision("lraspp_mobilenet_v3_large", weights_backbone=None)


class _Raft(nn.Module):
    """RAFT's last flow after three updates."""

    def __init__(self) -> None:
        super().__init__()
        self.raft = _torchvision("raft_small")

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return self.raft(first, second, num_flow_updates=3)[-1]


@seeded(IMAGES, IMAGES)
def raft() -> nn.Module:
    return _Raft()


@seeded(IMAGES)
def efficientnet() -> nn.Module:
    import timm

    return timm.create_model("tf_efficientnet_lite0")


def _segmenter(architecture: str) -> nn.Module:
    import segmentation_models_pytorch

    return segmentation_models_pytorch.create_model(architecture, "resnet18", encoder_weights=None, classes=5)


@seeded(IMAGES)
def unet() -> nn.Module:
    return _segmenter("unet")


@seeded(IMAGES)
def fpn() -> nn.Module:
    return _segmenter("fpn")


@seeded(IMAGES)
def pspnet() -> nn.Module:
    return _segmenter("pspnet")


@seeded()
def unet_3d() -> nn.Module:
    from monai.networks.nets import BasicUNet

    return BasicUNet(features=(8, 8, 16, 32, 64, 8), upsample="nontrainable")


@seeded()
def vae_decoder() -> nn.Module:
    from diffusers.models.autoencoders.vae import Decoder

    return Decoder(4, 3, ("UpDecoderBlock2D",) * 3, block_out_channels=(32, 64, 64), layers_per_block=1)


@seeded()
def esrgan() -> nn.Module:
    from spandrel.architectures.ESRGAN import ESRGAN

    return ESRGAN(num_blocks=2)


@seeded()
def swinir() -> nn.Module:
    from spandrel.architectures.SwinIR import SwinIR

    options: dict[str, Any] = {"embed_dim": 60, "depths": [2], "num_heads": [6], "window_size": 8}
    return SwinIR(**options, upscale=4, upsampler="nearest+conv")


@seeded((2, 3, 64, 64), (2, 1, 64, 64))
def lama() -> nn.Module:
    """LaMa's generator, with two of its eighteen Fourier blocks."""
    from spandrel.architectures.LaMa.__arch.LaMa import FFCResNetGenerator

    return FFCResNetGenerator(4, 3, ngf=16, n_blocks=2)


class SegNet(nn.Module):
    """Each stage of the decoder unpools with the indices of the encoder's. No library has this one."""

    def __init__(self, widths: Sequence[int] = (3, 16, 32, 64), classes: int = 5) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(self._stage(before, after) for before, after in pairwise(widths))
        self.decoder = nn.ModuleList(self._stage(before, after) for before, after in pairwise([*widths[:0:-1], 16]))
        self.head = nn.Conv2d(16, classes, 3, padding=1)

    @staticmethod
    def _stage(before: int, after: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pooled = []
        for stage in self.encoder:
            features = stage(x)
            x, indices = functional.max_pool2d(features, 2, return_indices=True)
            pooled.append((indices, features.shape[2:]))
        for stage, (indices, size) in zip(self.decoder, reversed(pooled), strict=True):
            x = stage(functional.max_unpool2d(x, indices, 2, output_size=size))
        return self.head(x)


@seeded(IMAGES)
def segnet() -> nn.Module:
    return SegNet()


class Deformable(nn.Module):
    """DCNv2's layer, in the place of a 3×3 convolution."""

    def __init__(self, plain: nn.Conv2d) -> None:
        from torchvision.ops import DeformConv2d

        super().__init__()
        self.guide = nn.Conv2d(plain.in_channels, 27, 3, plain.stride, 1)
        self.conv = DeformConv2d(plain.in_channels, plain.out_channels, 3, plain.stride, 1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        offsets, mask = self.guide(x).split([18, 9], 1)
        return self.conv(x, offsets, mask.sigmoid())


@seeded(IMAGES)
def deformable_resnet() -> nn.Module:
    """torchvision's ResNet-18, with a deformable convolution in each block of its last two stages."""
    from torchvision.models import resnet18

    model = resnet18()
    for block in (*model.layer3, *model.layer4):
        block.conv1 = Deformable(block.conv1)
    return model
