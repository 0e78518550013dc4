"""Image files, read as the models' own loaders read them: upright, and with any alpha dropped."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from halfpixel import files
from halfpixel.errors import failing_as, require

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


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
