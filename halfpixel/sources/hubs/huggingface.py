"""`hf:ID`: a model or an image processor from Hugging Face, or from a folder in its format. No remote code runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from halfpixel import progress
from halfpixel.errors import UnavailableError, failing_as, require


def load_model(name: str) -> tuple[Any, tuple[int, ...] | None]:
    with _transformers(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        # The class that the weights were saved from, so that its head is there. timm's configurations name none.
        is_timm_classifier = config.model_type == "timm_wrapper" and config.num_labels
        fallback = "AutoModelForImageClassification" if is_timm_classifier else "AutoModel"
        architecture = getattr(transformers, (config.architectures or [fallback])[0], transformers.AutoModel)
        model = architecture.from_pretrained(name, config=config, dtype="float32", weights_only=True)
    size = getattr(config, "image_size", None)
    if isinstance(size, int):
        return model, (getattr(config, "num_channels", 3), size, size)
    # A timm model's configuration has its own keys.
    return model, getattr(config, "pretrained_cfg", {}).get("input_size")


def load_preprocessing(name: str) -> object:
    require("PIL", "halfpixel[transformers]", purpose="an image processor")
    with _transformers(name) as transformers:
        return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    """The package, without its progress bars and warnings, and with its errors as ours."""
    with progress.quietly():
        transformers = require("transformers", "halfpixel[transformers]", purpose=f"hf:{name}")
    logging = transformers.utils.logging
    hook = logging.set_tqdm_hook(lambda make, arguments, options: make(*arguments, **{**options, "disable": True}))
    try:
        with progress.quietly("transformers", "huggingface_hub"), failing_as(f"hf:{name} doesn't load"):
            try:
                yield transformers
            except ImportError as error:
                raise UnavailableError(f"hf:{name} needs a package: {' '.join(str(error).split())}") from error
    finally:
        logging.set_tqdm_hook(hook)
