"""What is converted, and at which sizes."""

from dataclasses import dataclass

from torch import nn

from halfpixel.sources.hubs import HubModel
from zoo import models


@dataclass(frozen=True)
class Entry:
    """A model of the zoo.

    Attributes:
        name: The architecture.
        source: Its name on the command line, or a function in `models.py`.
        shapes: The shape of each input.
        outputs: The model's first outputs, where a user wants only those.
        is_ranked: Whether its outputs are rows in the order of a score, in which near ties may swap.
    """

    name: str
    source: str
    shapes: tuple[str, ...]
    outputs: tuple[str, ...] = ()
    is_ranked: bool = False

    @property
    def has_real_weights(self) -> bool:
        return ":" in self.source

    @property
    def arguments(self) -> list[str]:
        """What follows `halfpixel convert`."""
        words = [self.source if self.has_real_weights else f"zoo.models:{self.source}"]
        words += [word for shape in self.shapes for word in ("--shape", shape)]
        return [*words, "--keep-outputs", ",".join(self.outputs)] if self.outputs else words

    def load(self) -> nn.Module:
        named = HubModel.named_by(self.source)
        return (named.pretrained.module if named else getattr(models, self.source)()).eval()


ANY_SIZE = ("1,3,97..224,97..224",)
STRIDE_32 = ("1,3,32*H=3..7,32*W=3..7",)
ENTRIES = [
    Entry("YOLO11n", "yolo11", STRIDE_32, ("output_0",)),
    Entry("YOLO11n-seg", "yolo11_seg", STRIDE_32, ("output_0_0", "output_0_1")),
    Entry("RT-DETR", "rt_detr", STRIDE_32, ("logits", "pred_boxes"), is_ranked=True),
    Entry("DETR", "hf:facebook/detr-resnet-50", ANY_SIZE, ("logits", "pred_boxes")),
    Entry("Mask2Former", "mask2former", ANY_SIZE, ("class_queries_logits", "masks_queries_logits")),
    Entry("SAM encoder", "sam_encoder", ("1..2,3,512,512",)),
    Entry("SAM decoder", "sam_decoder", ("1,256,32,32", "f32[1,1..3,1..6,2] in 0..512")),
    Entry("SegFormer-B0", "segformer", ANY_SIZE),
    Entry("UPerNet", "upernet", ANY_SIZE),
    Entry("DeepLabV3", "deeplabv3", ANY_SIZE),
    Entry("LR-ASPP", "lraspp", ANY_SIZE),
    Entry("U-Net", "unet", ANY_SIZE),
    Entry("FPN", "fpn", STRIDE_32),
    Entry("PSPNet", "pspnet", ("1,3,8*H=8..28,8*W=8..28",)),
    Entry("3-D U-Net", "unet_3d", ("1,1,32..40,32..48,32..48",)),
    Entry("Depth Anything", "depth_anything", ("1,3,14*H=7..16,14*W=7..16",)),
    Entry("DPT", "dpt", ("1,3,32*S=3..7,32*S",)),
    Entry("RAFT", "raft", ("1,3,8*H=16..24,8*W=16..24", "1,3,8*H,8*W")),
    Entry("VAE decoder", "vae_decoder", ("1,4,8..32,8..32",)),
    Entry("ESRGAN", "esrgan", ("1,3,16..48,16..48",)),
    Entry("SwinIR", "swinir", ("1,3,17..48,17..48",)),
    Entry("LaMa", "lama", ("1,3,8*H=6..16,8*W=6..16", "1,1,8*H,8*W")),
    Entry("SegNet", "segnet", ANY_SIZE),
    Entry("Deformable ResNet-18", "deformable_resnet", ANY_SIZE),
    Entry("DINOv2-small", "hf:facebook/dinov2-small", ("1,3,14*H=7..16,14*W=7..16",)),
    Entry("CLIP vision", "clip_vision", ("1..4,3,224,224",)),
    Entry("Swin", "swin", ANY_SIZE),
    Entry("EfficientNet-Lite0", "efficientnet", ANY_SIZE),
    Entry("ResNet-18", "timm:resnet18.a1_in1k", ANY_SIZE),
]
