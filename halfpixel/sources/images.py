"""Image files, read as the models' own loaders read them: upright, and with any alpha dropped."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from halfpixel import files
from halfpixel.errors import failing_as, require

# These need no look at Pillow, which may be missing.
_USUAL_SUFFIXES = (".png", ".jpg", ".jpeg")
# Pillow knows these formats, and reads their pixels only with another program.
_WITHOUT_PIXELS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def is_image(path: Path) -> bool:
    """Whether Pillow reads files with this suffix."""
    suffix = path.suffix.lower()
    if suffix in _USUAL_SUFFIXES or find_spec("PIL") is None:
        return suffix in _USUAL_SUFFIXES
    from PIL import Image

    # It opens MPO, which cameras write, as JPEG.
    kind = Image.registered_extensions().get(suffix)
    return kind in (*Image.OPEN, "MPO") and kind not in _WITHOUT_PIXELS


@dataclass(frozen=True)
class ImageFile:
    """A file whose pixels are read once it is known how many channels are wanted. As an array, it is RGB."""

    path: Path

    def pixels(self, channels: int = 3) -> np.ndarray:
        """The image as HWC. One with more than 8 bits of grey keeps its own type, since Pillow would clip it."""
        files.require_content(self.path)
        pillow = require("PIL.Image", "halfpixel[images]", purpose="reading an image")
        from PIL.ImageOps import exif_transpose

        with failing_as(f"{self.path} is not an image"), pillow.open(self.path) as opened:
            image = exif_transpose(opened)
            if image.mode.startswith(("I", "F")):
                grey = np.asarray(image)
                return np.stack([grey.astype(grey.dtype.newbyteorder("="))] * channels, axis=-1)
            # Pillow warns of a palette's transparency unless it goes through RGBA.
            image = image.convert("RGBA") if image.mode == "P" else image
            return np.atleast_3d(np.asarray(image.convert(_MODES.get(channels, "RGB"))))

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return self.pixels()
