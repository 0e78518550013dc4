"""Models by name, behind their own preprocessing."""

import pytest
import timm
import torch
import torchvision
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
