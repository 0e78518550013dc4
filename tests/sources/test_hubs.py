"""Models by name, behind their own preprocessing."""

import json

import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

import halfpixel
from tests import photos
from tests.support import assert_close, run, session

pytestmark = pytest.mark.slow
RESNET = "resnet18.a1_in1k"
RANGE = "u8[224..1080,224..1920,3]"


def timms_logits(images):
    model = timm.create_model(RESNET, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return model(torch.stack([transform(Image.fromarray(image)) for image in images]))


def test_timm_gives_its_own_classes_on_photos():
    """The README's page takes this model on to an engine and through the check."""
    loaded = session(halfpixel.to_onnx(f"timm:{RESNET}", shapes=RANGE, preprocess="auto", precision="fp16"))
    images = [image for image in photos.crops(16, 0) if min(image.shape[:2]) >= 224]
    assert [run(loaded, image).argmax() for image in images] == timms_logits(images).argmax(1).tolist()


def test_timm_model_on_hugging_face():
    (image,) = photos.crops(1, 0)
    result = halfpixel.to_onnx(f"hf:timm/{RESNET}", (image,), preprocess="auto")
    assert_close(run(result, image), timms_logits([image]), 1e-4)


def test_torchvision_takes_its_default_weights_and_their_transforms(tmp_path, monkeypatch):
    """Seeded weights lie in the cache under the name of the published ones, which CI can't download."""
    torch.manual_seed(0)
    model, weights = torchvision.models.squeezenet1_1().eval(), torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (cache := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), cache / weights.url.rpartition("/")[2])
    loaded = session(halfpixel.to_onnx("torchvision:squeezenet1_1", shapes="u8[427,640,3]", preprocess="auto"))
    image = Image.fromarray(next(photos.crops(1, 0))).resize((640, 427))
    assert_close(run(loaded, image), model(weights.transforms()(image)[None]).detach(), 1e-5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("timm:resnet81.a1_in1k", "the nearest are: resnet"),
        ("timm:resnet18.nowhere", "nowhere"),
        ("torchvision:resnet81", "did you mean 'resnet"),
        ("torchvision:resnet18.v9", "Valid: IMAGENET1K_V1"),
    ],
)
@pytest.mark.parametrize("preprocess", [None, "auto"])
def test_unknown_name_gets_the_nearest(name, cause, preprocess):
    with pytest.raises(halfpixel.HalfpixelError, match=cause):
        halfpixel.to_onnx(name, shapes=RANGE, preprocess=preprocess)


class TestCheckpointsThatDoNotFit:
    @staticmethod
    def saved(folder, kind, *arguments, **changes):
        """A tiny ViT, whose configuration is changed once it is saved."""
        sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "intermediate_size": 8}
        kind(transformers.ViTConfig(image_size=32, **sizes), *arguments).save_pretrained(folder)
        config = folder / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))
        return f"hf:{folder}"

    def test_missing_weights_are_refused_unless_no_kept_output_needs_them(self, tmp_path):
        name = self.saved(tmp_path, transformers.ViTModel, False)
        with pytest.raises(halfpixel.HalfpixelError, match=r"pooler.dense.bias.* --keep-outputs last_hidden_state"):
            halfpixel.to_onnx(name)
        result = halfpixel.to_onnx(name, keep_outputs=["last_hidden_state"])
        assert halfpixel.check(name, result).passed
        del result.model.metadata_props[:]
        assert halfpixel.check(name, result.model, outputs=["last_hidden_state"]).passed

    def test_unknown_class_does_not_lose_its_head(self, tmp_path):
        name = self.saved(tmp_path, transformers.ViTForImageClassification, architectures=["MyClassifier"])
        with pytest.raises(halfpixel.HalfpixelError, match=r"leaves out classifier\.bias"):
            halfpixel.to_onnx(name)
        assert len(halfpixel.to_onnx(name, keep_outputs=["last_hidden_state"]).model.graph.output) == 1

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({"num_hidden_layers": 1}, "no place for"),
            ({"qkv_bias": False}, "no place for"),
            ({"num_hidden_layers": 3}, "lacks"),
        ],
    )
    def test_configuration_with_other_layers(self, tmp_path, changes, cause):
        name = self.saved(tmp_path, transformers.ViTForImageClassification, **changes)
        with pytest.raises(halfpixel.HalfpixelError, match=cause):
            halfpixel.to_onnx(name, keep_outputs=["logits"])
