"""Draw an answer on its image."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np

from halfpixel.answers import UNSEEN, Answer, Task
from halfpixel.errors import require
from halfpixel.running.describing import class_name
from halfpixel.terminal import printable

# Steps of the golden ratio keep the hues of any few classes far apart.
_HUE_STEP = 0.618034
# A keypoint is drawn if the model is this sure that it can be seen.
_VISIBLE = 0.5


def drawn(pixels: np.ndarray, answer: Answer, task: Task, names: Sequence[str]) -> Any:
    """A Pillow image of the answer, on top of these RGB pixels."""
    pillow = require("PIL.Image", "halfpixel[images]", purpose="drawing")
    if task is Task.DEPTH:
        return pillow.fromarray(_in_grey(answer["depth"][0]))
    pixels = pixels.copy()
    if task is Task.SEGMENT:
        labels = answer["labels"][0]
        for label in np.setdiff1d(labels, [UNSEEN]):
            _tint(pixels, labels == label, label)
    for mask, label in zip(answer.get("masks", ()), answer["labels"], strict=False):
        _tint(pixels, mask, label)

    canvas = _Canvas(pillow.fromarray(pixels))
    if task is Task.SEGMENT:
        canvas.legend([(label, class_name(label, names)) for label in np.setdiff1d(answer["labels"], [UNSEEN])])
        return canvas.image
    scored = zip(answer["labels"], answer["scores"], strict=True)
    captions = [(label, f"{class_name(label, names)} {score:.2f}") for label, score in scored]
    if task is Task.CLASSIFY:
        canvas.legend(captions)
        return canvas.image
    # The best box goes on top.
    boxes = list(zip(answer["boxes"], captions, strict=True))[::-1]
    for corners, (label, _) in boxes:
        canvas.box(corners, label)
    for points, label in zip(answer.get("keypoints", ()), answer["labels"], strict=False):
        for point in points:
            canvas.keypoint(point, label)
    for corners, (label, caption) in boxes:
        canvas.caption_above(corners, label, caption)
    return canvas.image


class _Canvas:
    """An image, with lines and letters that suit its size."""

    def __init__(self, image: Any) -> None:
        from PIL import ImageDraw, ImageFont

        self.image = image
        self._pen = ImageDraw.Draw(image)
        self._stroke = max(round(max(image.size) / 400), 1)
        self._font_size = 8 + 4 * self._stroke
        self._font = ImageFont.load_default(self._font_size)

    def box(self, corners: np.ndarray, label: int) -> None:
        self._pen.rectangle(self._inside(corners), outline=_colour(label), width=self._stroke)

    def caption_above(self, corners: np.ndarray, label: int, caption: str) -> None:
        left, top, _, _ = self._inside(corners)
        self._caption(left, max(top - self._font_size, 0), label, caption)

    def keypoint(self, point: np.ndarray, label: int) -> None:
        if np.isfinite(point).all() and np.all(point[2:] >= _VISIBLE):
            radius = 2 * self._stroke
            self._pen.ellipse([*(point[:2] - radius), *(point[:2] + radius)], fill=_colour(label), outline="black")

    def legend(self, captions: Sequence[tuple[int, str]]) -> None:
        for line, (label, caption) in enumerate(captions):
            self._caption(0, line * (self._font_size + 1), label, caption)

    def _inside(self, corners: np.ndarray) -> list[float]:
        points = np.clip(np.nan_to_num(corners).reshape(2, 2), 0, np.subtract(self.image.size, 1))
        return list(map(float, np.sort(points, axis=0).ravel()))

    def _caption(self, left: float, top: float, label: int, caption: str) -> None:
        text = f" {' '.join(printable(caption).split())} "
        width = self._pen.textlength(text, self._font)
        left = max(min(left, self.image.width - width), 0)
        self._pen.rectangle([left, top, left + width, top + self._font_size], fill=_colour(label))
        self._pen.text((left, top + self._font_size / 2), text, "black", self._font, anchor="lm")


def _colour(label: int) -> tuple[int, ...]:
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(int(label) * _HUE_STEP % 1, 0.7, 1))


def _tint(pixels: np.ndarray, mask: np.ndarray, label: int) -> None:
    pixels[mask] = pixels[mask] // 2 + np.array(_colour(label), np.uint8) // 2


def _in_grey(depth: np.ndarray) -> np.ndarray:
    """From black for the least value to white for the greatest."""
    finite = depth[np.isfinite(depth)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    return np.asarray(np.rint(np.clip(np.nan_to_num((depth - low) / (high - low or 1)), 0, 1) * 255).astype(np.uint8))
