"""Whole published architectures, with their real weights where the hub has them."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import halfpixel
from halfpixel.testing import assert_parity
from tests.sources.support import assert_same
from tests.support import assert_close, command, noise, run

pytestmark = pytest.mark.slow
DINOV2 = "facebook/dinov2-small"


class Behind(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        return self.model(functional.interpolate(image, size=(112, 154), mode="bicubic", antialias=True))


class FeaturePyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(nn.Conv2d(3 if i == 0 else 8, 8, 3, 2, 1) for i in range(3))

    def forward(self, image):
        features = [functional.interpolate(image, scale_factor=0.7, mode="bilinear", antialias=True)]
        for stage in self.stages:
            features.append(stage(features[-1]).relu())
        levels = [features.pop()]
        for lateral in reversed(features[1:]):
            levels.append(lateral + functional.interpolate(levels[-1], size=lateral.shape[2:]))
        return levels


class VolumeUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.middle, self.leave = (
            nn.Conv3d(1, 4, 3, padding=1),
            nn.Conv3d(4, 4, 3, 2, 1),
            nn.Conv3d(8, 2, 1),
        )

    def forward(self, volume):
        fine = self.enter(volume).relu()
        coarse = self.middle(functional.interpolate(fine, scale_factor=0.6, mode="area")).relu()
        return self.leave(torch.cat([fine, functional.interpolate(coarse, size=fine.shape[2:], mode="trilinear")], 1))


def one_layer_of_dinov2():
    return transformers.AutoModel.from_pretrained(DINOV2, num_hidden_layers=1, out_features=None, out_indices=None)


def segformer():
    config = transformers.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8, 16, 20, 32], decoder_hidden_size=16, num_labels=4
    )
    return transformers.SegformerForSemanticSegmentation(config)


def upernet():
    stages = [f"stage{i}" for i in range(1, 5)]
    backbone = transformers.ConvNextConfig(depths=[1] * 4, hidden_sizes=[8, 16, 24, 32], out_features=stages)
    config = transformers.UperNetConfig(
        backbone_config=backbone, hidden_size=16, use_auxiliary_head=False, num_labels=4
    )
    return transformers.UperNetForSemanticSegmentation(config)


def depth_anything():
    backbone = transformers.Dinov2Config(
        hidden_size=24,
        num_hidden_layers=4,
        num_attention_heads=2,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    sizes = {"reassemble_hidden_size": 24, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8, "head_hidden_size": 8}
    # With the default spread of weights, the depths come to 1e-7, which float16 can't hold.
    return transformers.DepthAnythingForDepthEstimation(
        transformers.DepthAnythingConfig(backbone_config=backbone, initializer_range=0.15, **sizes)
    )


def rt_detr():
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 16, 16], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[16] * 3,
        decoder_in_channels=[16] * 3,
        **dict.fromkeys(["encoder_hidden_dim", "d_model", "encoder_ffn_dim", "decoder_ffn_dim"], 16),
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        decoder_layers=1,
        num_queries=5,
        num_labels=3,
    )
    model = transformers.RTDetrForObjectDetection(config)
    # With its own tiny weights, all scores tie.
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return model


def swin():
    return transformers.SwinForImageClassification(
        transformers.SwinConfig(embed_dim=8, depths=[2, 2], num_heads=[1, 2], window_size=3)
    )


def mask2former():
    widths = ["feature_size", "mask_feature_size", "hidden_dim", "encoder_feedforward_dim", "dim_feedforward"]
    # Swin's own sizes have their test above, and the zoo has the two together.
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic", out_indices=[1, 2, 3, 4]
    )
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone, **dict.fromkeys(widths, 32), encoder_layers=1, decoder_layers=2, num_queries=5
    )
    return transformers.Mask2FormerForUniversalSegmentation(config)


def same_padded():
    config = transformers.MobileNetV2Config(depth_multiplier=0.25, output_stride=16, initializer_range=0.2)
    return transformers.MobileNetV2ForSemanticSegmentation(config)


def test_dinov2_from_the_command_line(tmp_path):
    arguments = ["--shape", "f32[1,3,224,308]", "-o", "dinov2.onnx", "--engine", "dinov2.engine"]
    done = command("convert", f"hf:{DINOV2}", *arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Parity passed" in done.stdout
    assert all(line.endswith("...") for line in done.stderr.splitlines()), "only progress, and no exporter noise"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dinov2.engine", "dinov2.onnx"]


def test_dinov2_behind_an_antialiased_resize():
    model = Behind(one_layer_of_dinov2())
    engine = halfpixel.to_tensorrt(model, shapes="f32[1,3,240,320]")
    assert engine.resizes[0].reason == "TensorRT can't antialias"
    assert_parity(model, engine.onnx)


def test_dinov2_over_a_range_that_holds_its_training_size():
    model = one_layer_of_dinov2()
    engine = halfpixel.to_tensorrt(model, shapes="f32[1,3,14*H=16..38,14*W=16..38]")
    assert_parity(model, engine.onnx)
    x = noise(1, 3, 518, 518)
    assert_close(run(engine.onnx, x)[1], model(torch.from_numpy(x)).pooler_output.detach(), 1e-3)


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (segformer, "f32[1,3,64..256,64..256]"),
        (upernet, "f32[1,3,64..256,64..256]"),
        (FeaturePyramid, "f32[1..2,3,32..256,32..256]"),
        (VolumeUNet, "f32[1,1,8..24,8..40,8..40]"),
    ],
)
def test_varying_height_and_width(make, shapes):
    torch.manual_seed(0)
    model = make()
    report = assert_parity(model, halfpixel.to_tensorrt(model, shapes=shapes).onnx)
    assert len({output.trial for output in report.backends[0].outputs}) >= 4
    assert {resize.status.value for resize in report.backends[0].resizes} == {"passed"}


@pytest.mark.parametrize(("make", "precision"), [(segformer, "fp16"), (depth_anything, "fp16"), (same_padded, "bf16")])
def test_half_precision_builds_and_raises_no_false_alarm(make, precision):
    torch.manual_seed(0)
    model = make()
    assert_parity(model, halfpixel.to_tensorrt(model, shapes="f32[1,3,70,98]", precision=precision).onnx)


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (depth_anything, "f32[1,3,56..72,56..72]"),
        (rt_detr, "f32[1,3,32*H=2..5,32*W=2..5]"),
        (swin, "f32[1,3,24..40,24..40]"),
        (mask2former, "f32[1,3,33..48,57..72]"),
        (same_padded, "f32[1,3,33..50,33..50]"),
    ],
)
def test_library_code_that_works_out_sizes_matches_at_every_size(make, shapes):
    torch.manual_seed(0)
    model = make()
    # Swin remembers the smallest image that it has seen.
    assert_same(model, halfpixel.to_tensorrt(model, shapes=shapes).onnx, tolerance=1e-4, remembers_sizes=True)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", DINOV2])
def test_raw_images_give_what_transformers_gives(name):
    result = halfpixel.to_onnx(f"hf:{name}", shapes="u8[200..1100,200..1100,3]", preprocess="auto")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    kind = transformers.AutoModelForImageClassification if "resnet" in name else transformers.AutoModel
    model = kind.from_pretrained(name)
    for shape in [(480, 640), (1080, 719), (200, 201), (256, 300)]:
        image = noise(*shape, 3, dtype=np.uint8)
        wanted = model(**processor(images=image, return_tensors="pt"))[0].detach().numpy()
        found = run(result, image)
        assert_close(found[0] if isinstance(found, list) else found, wanted, 1e-4 * np.abs(wanted).max())
