"""`hf:ID`: a model or an image processor from Hugging Face, or from a folder in its format. No remote code runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from halfpixel import progress
from halfpixel.errors import UnavailableError, failing_as, require
from halfpixel.sources.hubs.pretrained import Pretrained

# Older releases saved these buffers.
_NOT_LEARNED = ("num_batches_tracked", "position_ids", "relative_position_index", "inv_freq", "masked_bias")


def load_model(name: str, *, needs_weights: bool) -> Pretrained:
    with _transformers(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        # The class that the weights were saved from, so that its head is there. timm's configurations name none.
        is_timm_classifier = config.model_type == "timm_wrapper" and config.num_labels
        fallback = "AutoModelForImageClassification" if is_timm_classifier else "AutoModel"
        named = (config.architectures or [""])[0]
        own_class = getattr(transformers, named, None)
        architecture = own_class or getattr(transformers, fallback)
        options = {"dtype": "float32", "weights_only": True, "output_loading_info": True}
        model, loading = architecture.from_pretrained(name, config=config, **options)

    left_over = [key for key in loading["unexpected_keys"] if not key.endswith(_NOT_LEARNED)]
    unused = [key for key in left_over if _belongs_to_a_layer(key, model)]
    # The checkpoint's own class may leave out a head on purpose, as BERT's for masked words does with its pooler.
    lost_head = [] if own_class else [key for key in left_over if key not in unused]
    return Pretrained(model, _input_shape(config), list(loading["missing_keys"]), unused, lost_head)


def _input_shape(config: Any) -> tuple[int, ...] | None:
    size = getattr(config, "image_size", None)
    if isinstance(size, int):
        return getattr(config, "num_channels", 3), size, size
    # A timm model's configuration has its own keys.
    return getattr(config, "pretrained_cfg", {}).get("input_size")


def _belongs_to_a_layer(key: str, model: Any) -> bool:
    """Whether a weight that is left over is of one of the model's layers, or of a further one in a stack of them."""
    modules, path = dict(model.named_modules()), key.split(".")
    if path[0] == model.base_model_prefix and path[0] not in modules:
        path = path[1:]
    depth = max(depth for depth in range(len(path)) if ".".join(path[:depth]) in modules)
    return depth == len(path) - 1 > 0 or any(part.isdigit() for part in path[: depth + 1])


def load_preprocessing(name: str) -> object:
    require("PIL", "halfpixel[transformers]", purpose="an image processor")
    with _transformers(name) as transformers:
        return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


def default_preprocessing(config: Any) -> object:
    """The image processor for this kind of model, with the settings of its class."""
    require("PIL", "halfpixel[transformers]", purpose="an image processor")
    with _transformers(config.model_type) as transformers:
        kinds = transformers.IMAGE_PROCESSOR_MAPPING[type(config)]
        return next(filter(None, map(kinds.get, ("torchvision", "pil"))))()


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
