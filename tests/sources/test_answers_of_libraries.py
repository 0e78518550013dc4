"""With "auto", a file gives what the model's own library does, called as its manual says."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn

import halfpixel
from halfpixel.testing import assert_parity
from tests import detectors, photos
from tests.support import assert_close, command_here, noise, run

pytestmark = pytest.mark.slow
FRAMES = "u8[80..100,90..120,3]"
PHOTO = next(photos.crops(1, seed=0, size=101))[:87]
SIZE = {"height": 64, "width": 96}
TINY = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 16}


def seeded(kind, config):
    torch.manual_seed(0)
    model = kind(config)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return model.eval()


def resnet(*stages):
    return transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic", out_indices=list(stages)
    )


def through_both(model, processor, postprocess="auto"):
    """The file's outputs for the photo, and the model's own."""
    result = halfpixel.to_tensorrt(model, shapes=FRAMES, preprocess=processor, postprocess=postprocess).onnx
    assert_parity(model, result, preprocess=processor)
    with torch.no_grad():
        return run(result, PHOTO), model(processor(images=PHOTO, return_tensors="pt")["pixel_values"])


def assert_same_boxes(found, wanted):
    (count,), (boxes,), (scores,), (labels,) = found[:4]
    order = wanted["scores"].argsort(descending=True, stable=True)
    assert count == len(order) > 0
    assert_close(boxes[:count], wanted["boxes"][order], 0.01)
    assert_close(scores[:count], wanted["scores"][order], 1e-4)
    assert_close(labels[:count], wanted["labels"][order])


@pytest.mark.parametrize("name", ["Detr", "ConditionalDetr"])
def test_detr_and_its_kin(name):
    layers = {f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in (("layers", 1), ("ffn_dim", 16))}
    config = getattr(transformers, f"{name}Config")(
        backbone_config=resnet(4), d_model=32, num_queries=30, num_labels=4, **layers
    )
    model = seeded(getattr(transformers, f"{name}ForObjectDetection"), config)
    processor = getattr(transformers, f"{name}ImageProcessor")(size=SIZE)
    found, outputs = through_both(model, processor, {"auto": True, "confidence": 0.3})
    assert_same_boxes(found, processor.post_process_object_detection(outputs, 0.3, [PHOTO.shape[:2]])[0])


def test_segformer():
    config = transformers.SegformerConfig(
        hidden_sizes=[8, 8, 10, 8], depths=[1] * 4, decoder_hidden_size=8, num_labels=7
    )
    processor = transformers.SegformerImageProcessor(size=SIZE)
    (labels,), outputs = through_both(seeded(transformers.SegformerForSemanticSegmentation, config), processor)
    (wanted,) = processor.post_process_semantic_segmentation(outputs, [PHOTO.shape[:2]])
    assert len(wanted.unique()) > 1 and (labels != wanted.numpy()).sum() <= 1


def test_mask2formers_semantic_map():
    widths = {"feature_size": 32, "mask_feature_size": 32, "hidden_dim": 32, "encoder_feedforward_dim": 16}
    config = transformers.Mask2FormerConfig(
        backbone_config=resnet(1, 2, 3, 4), encoder_layers=1, decoder_layers=2, num_queries=6, num_labels=5, **widths
    )
    processor = transformers.Mask2FormerImageProcessor(size=SIZE)
    (labels,), outputs = through_both(seeded(transformers.Mask2FormerForUniversalSegmentation, config), processor)
    (wanted,) = processor.post_process_semantic_segmentation(outputs, [PHOTO.shape[:2]])
    assert len(wanted.unique()) > 1 and (labels != wanted.numpy()).sum() <= 1


def test_depth_anything_keeps_the_aspect():
    backbone = transformers.Dinov2Config(**TINY, image_size=56, out_indices=[1, 2], reshape_hidden_states=False)
    sizes = {"reassemble_hidden_size": 16, "fusion_hidden_size": 8, "head_hidden_size": 4}
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone, neck_hidden_sizes=[8, 8], reassemble_factors=[2, 1], **sizes
    )
    processor = transformers.DPTImageProcessor(size=SIZE, keep_aspect_ratio=True, ensure_multiple_of=14)
    (depth,), outputs = through_both(seeded(transformers.DepthAnythingForDepthEstimation, config), processor)
    wanted = processor.post_process_depth_estimation(outputs, [PHOTO.shape[:2]])[0]["predicted_depth"]
    assert wanted.std() > 0
    assert_close(depth, wanted, 1e-4 * float(wanted.max()))


def test_model_without_a_head_is_refused():
    with pytest.raises(halfpixel.HalfpixelError, match="ResNetModel has no head"):
        halfpixel.to_onnx(transformers.ResNetModel(resnet(4)), shapes="f32[1,3,64,64]", postprocess="auto")


def test_timm_model_from_a_function_names_its_classes(tmp_path):
    (tmp_path / "net.py").write_text(
        'import timm\ndef build(): return timm.create_model("resnet18.a1_in1k", pretrained=True)'
    )
    Image.fromarray(cat := list(photos.crops(2, seed=0, size=256))[1]).save(tmp_path / "cat.png")
    stages = ["--preprocess", "auto", "--postprocess", "auto", "--shape", "u8[256,256,3]"]
    assert command_here("convert", "net.py:build", *stages, "-o", "a.onnx", cwd=tmp_path).returncode == 0
    assert " cat" in command_here("run", "a.onnx", "cat.png", cwd=tmp_path).stdout

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transforms = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    wanted = model(transforms(Image.fromarray(cat))[None]).softmax(1).detach().topk(5)
    assert_close(halfpixel.load(tmp_path / "a.onnx")(cat)["scores"], wanted.values)


@pytest.mark.parametrize("name", detectors.NAMES)
class TestTorchvisionDetector:
    def test_has_fixed_shapes_and_builds(self, name):
        model = detectors.detector(name)
        result = halfpixel.to_tensorrt(model, shapes=FRAMES, preprocess="auto", postprocess="auto").onnx
        with torch.no_grad():
            (wanted,) = model([torchvision.transforms.functional.to_tensor(PHOTO)])
        assert_same_boxes(found := run(result, PHOTO), wanted)
        if "masks" in wanted:
            masks = (wanted["masks"][:, 0] > 0.5).numpy()
            assert masks.any() and (found[4][0, : len(masks)] != masks).sum() <= 1
        assert_parity(model, result)
        assert not halfpixel.check(model, result, postprocess={"auto": True, "iou": 0.05}).passed

    def test_converts_as_it_is(self, name):
        model, image = detectors.detector(name), noise(1, 3, 90, 100)
        result = halfpixel.to_onnx(model, shapes="f32[1,3,90,100]", target="onnxruntime")
        with torch.no_grad():
            (wanted,) = model(torch.tensor(image))
        for found, y in zip(run(result, image), wanted.values(), strict=True):
            assert_close(found, y, 1e-3)
        assert_parity(model, result, target="onnxruntime")


def test_detector_with_code_of_its_own_is_not_taken_apart():
    model = detectors.detector("FCOS")
    model.register_forward_hook(lambda module, inputs, found: found[:1])
    with pytest.raises(halfpixel.HalfpixelError, match="has code or hooks of its own"):
        halfpixel.to_onnx(model, shapes=FRAMES, preprocess="auto", postprocess="auto")


@pytest.mark.parametrize("by_class", [False, True])
def test_users_own_threshold_and_nms(by_class):
    class Filtering(nn.Module):
        def forward(self, rows):
            rows = rows[rows[:, 4] > 0.5]
            boxes, scores = torch.cat([rows[:, :2], rows[:, :2] + rows[:, 2:4]], 1) * 100, rows[:, 4]
            if by_class:
                return boxes[torchvision.ops.batched_nms(boxes, scores, (rows[:, 5] * 3).long(), 0.4)]
            return boxes[torchvision.ops.nms(boxes, scores, 0.4)]

    result = halfpixel.to_onnx(Filtering(), shapes="f32[1..3000,6]", target="onnxruntime")
    for rows in (noise(60, 6), noise(3000, 6), np.zeros((5, 6), np.float32)):
        assert_close(run(result, rows), Filtering()(torch.tensor(rows)), 1e-4)
    assert_parity(Filtering(), result, target="onnxruntime")
