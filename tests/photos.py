"""Crops of the real photographs that scikit-image ships."""

import numpy as np
from PIL import Image
from skimage import data

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")


def crops(count, seed, size=None):
    """Seeded crops of at least six tenths of each side, scaled to a square if its `size` is given."""
    rng, photos = np.random.default_rng(seed), [getattr(data, name)() for name in PHOTOS]
    for number in range(count):
        photo = photos[number % len(photos)]
        height, width = (int(length * rng.uniform(0.6, 1)) for length in photo.shape[:2])
        top, left = rng.integers(photo.shape[0] - height + 1), rng.integers(photo.shape[1] - width + 1)
        crop = Image.fromarray(photo[top : top + height, left : left + width])
        yield np.asarray(crop.resize((size, size)) if size else crop)


def saved(folder, images):
    """The folder, with each image as a PNG file."""
    folder.mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number:03}.png", compress_level=1)
    return folder
