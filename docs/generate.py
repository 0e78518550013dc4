"""Write mapping.md and shift.svg from the planner. Run it with `make docs`; a test fails when they are stale."""

import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from halfpixel.convert.planning import matching, native
from halfpixel.convert.planning.planner import plan
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.mappings.tensorrt import layer_attributes
from halfpixel.resize.description import Resize
from halfpixel.runtimes.targets import ONNXRUNTIME, TENSORRT, Target

# Height and width, in and out: a lone pixel, enlarging on both axes, and a seeded mix.
_RANDOM = random.Random(0)
SIZES = [((31, 41), (1, 11)), ((14, 26), (37, 64)), ((26, 14), (22, 2)), ((2, 14), (41, 47)), ((14, 28), (23, 46))]
SIZES += [tuple((_RANDOM.randint(2, 90), _RANDOM.randint(2, 90)) for _ in "io") for _ in range(40)]
INTRODUCTION = """\
# Each framework's resize in ONNX and TensorRT

<!-- Written by docs/generate.py. Run `make docs` after a change to a mapping or to the planner. -->

Each row is a float32 call by size, tried on {count} pairs of sizes. A cell gives the setting that is exact on all of
them, or says where it stops. "Except on ties" means that at some sizes a position falls exactly between two pixels, and
float32 rounding decides it differently. There, and for "none", halfpixel writes the form in the last column. For your
own sizes, scale factors and layouts, run `halfpixel explain` on a [descriptor](descriptors.md).

ONNX cells are `mode`, `coordinate_transformation_mode` and what else differs from the default. TensorRT cells are the
`IResizeLayer`'s `resize_mode`, `coordinate_transformation` and what else must be set.
"""
_DEFAULTS = {"exclude_outside": 0, "selector_for_single_pixel": "FORMULA", "cubic_coeff": -0.75, "cubic_coeff_a": -0.75}
_FIRST = ("mode", "coordinate_transformation_mode", "resize_mode", "coordinate_transformation")


def calls() -> Iterator[tuple[str, str, list[dict[str, Any]]]]:
    smooth = [
        {"mode": mode, **flag}
        for mode in ("bilinear", "bicubic")
        for flag in ({}, {"align_corners": True}, {"antialias": True})
    ]
    yield (
        "PyTorch",
        "torch",
        [
            *({"mode": mode} for mode in ("nearest", "nearest-exact", "area")),
            *smooth,
            {"mode": "lanczos", "antialias": True},
        ],
    )
    methods = ("nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
    yield (
        "TensorFlow 2",
        "tensorflow",
        [*({"method": m} for m in methods), *({"method": m, "antialias": True} for m in methods[1:3])],
    )
    flags = ({}, {"align_corners": True}, {"half_pixel_centers": True})
    yield "TensorFlow 1", "tensorflow-v1", [{"method": method, **flag} for method, flag in product(methods[:3], flags)]
    filters = [
        {"method": m, **flag} for m in ("linear", "cubic", "cubic-pytorch") for flag in ({}, {"antialias": False})
    ]
    yield "JAX", "jax", [{"method": "nearest"}, *filters, *({"method": m} for m in ("area", "lanczos3", "lanczos5"))]
    yield (
        "Pillow",
        "pillow",
        [{"resample": name} for name in ("NEAREST", "BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS")],
    )
    yield (
        "OpenCV",
        "opencv",
        [{"interpolation": f"INTER_{name}"} for name in ("NEAREST", "LINEAR", "CUBIC", "AREA", "LANCZOS4")],
    )
    coordinates = ("half_pixel", "pytorch_half_pixel", "asymmetric")
    yield (
        "TVM Relax",
        "tvm",
        [
            {"method": m, "coordinate_transformation_mode": c}
            for m, c in product(("nearest_neighbor", "linear", "cubic"), coordinates)
        ],
    )
    yield "baracuda", "baracuda", [{"mode": "Bilinear2d", "align_corners": flag} for flag in (False, True)]


def descriptor(framework: str, call: dict[str, Any], source: tuple[int, int], size: tuple[int, int]) -> dict[str, Any]:
    (h, w), (oh, ow) = source, size
    sized: dict[str, Any] = {
        "jax": {"input": [1, h, w, 3], "shape": [1, oh, ow, 3]},
        "pillow": {"input": [h, w], "size": [ow, oh]},
        "opencv": {"input": [h, w], "dsize": [ow, oh]},
        "baracuda": {"n": 1, "c": 3, "ih": h, "iw": w, "oh": oh, "ow": ow, "element": "F32"},
    }.get(framework, {"input": [1, 3, h, w] if framework in ("torch", "tvm") else [1, h, w, 3], "size": size})
    return {"framework": framework, **sized, **call}


def cell(resizes: list[Resize], target: Target) -> str:
    """The setting that is exact for the lone pixel, and at the most other sizes."""
    found = dict.fromkeys(step.settings for resize in resizes if (step := native.find(resize, resize.axes, target)))
    results = {
        settings: [all(matching.matches(resize, axis, settings, target) for axis in resize.axes) for resize in resizes]
        for settings in found
    }
    best = max(results, key=lambda settings: (results[settings][0], sum(results[settings])), default=None)
    if best is None or (best.mode == "nearest") != resizes[0].only_copies:
        return "none"
    enlarges = [all(o >= n for n, o in zip(*sizes, strict=True)) for sizes in SIZES]
    if all(results[best]):
        limit = ""
    elif resizes[0].only_copies:
        limit = ", except on ties"
    elif all(is_exact for is_exact, grows in zip(results[best], enlarges, strict=True) if grows):
        limit = ", only when enlarging"
    else:
        return "none"
    settings = best.attributes() if target is ONNXRUNTIME else layer_attributes(best)
    words = [
        value if key in _FIRST else f"{key}={value}" for key, value in settings.items() if _DEFAULTS.get(key) != value
    ]
    return f"`{', '.join(words)}`{limit}"


def mapping() -> str:
    lines = [INTRODUCTION.format(count=len(SIZES))]
    for title, framework, listed in calls():
        lines += [f"## {title}\n", "| call | ONNX `Resize` | TensorRT | otherwise |", "|---|---|---|---|"]
        for call in listed:
            resizes = [parse_descriptor(descriptor(framework, call, *pair)).resize().settled() for pair in SIZES]
            name = ", ".join(str(value) if i == 0 else f"{key}={value}" for i, (key, value) in enumerate(call.items()))
            cells = [cell(resizes, target) for target in (ONNXRUNTIME, TENSORRT)]
            forms = [form for resize in resizes for form in plan(resize, TENSORRT).form.split(", ") if form != "Resize"]
            otherwise = "" if cells[1].endswith("`") else max(forms, key=forms.count)
            lines.append(f"| `{name}` | {' | '.join(cells)} | {otherwise} |")
        lines.append("")
    return "\n".join(lines)


def shift() -> str:
    """Where three frameworks sample when each is asked for bilinear, from 8 pixels to 3."""
    rows = {
        "PyTorch": {"framework": "torch", "input": [1, 1, 8], "size": 3, "mode": "linear"},
        "TensorFlow 1": {"framework": "tensorflow-v1", "input": [1, 8, 1], "size": [1, 3]},
        "Pillow": {"framework": "pillow", "input": [1, 8], "size": [3, 1], "resample": "BILINEAR"},
    }
    colours, parts = ("#2f7ed8", "#e07b00", "#1c9c5b"), []
    for row, (name, case) in enumerate(rows.items()):
        table = next(table for table in parse_descriptor(case).resize().tables().values() if len(table.indices) == 3)
        floor = 88 + 56 * row
        parts.append(f'<text x="12" y="{floor - 14}">{name}</text>')
        parts += [
            f'<rect x="{120 + 64 * j}" y="{floor - 44}" width="62" height="44" fill="#eef0f3"/>' for j in range(8)
        ]
        for output, colour in enumerate(colours):
            for j, weight in zip(table.indices[output], table.weights[output], strict=True):
                x, height = 126 + 64 * j + 17 * output, 42 * float(weight)
                parts += [
                    f'<rect x="{x}" y="{floor - height:.1f}" width="16" height="{height:.1f}" fill="{colour}"/>'
                ] * (height > 0.2)
    title = "“Bilinear”, 8 pixels to 3: how much each input pixel weighs in output"
    numbers = "".join(f' <tspan fill="{colour}" font-weight="bold">{i}</tspan>' for i, colour in enumerate(colours))
    head = '<svg xmlns="http://www.w3.org/2000/svg" width="644" height="212" font-family="sans-serif" font-size="14">'
    return "\n".join(
        [
            head,
            '<rect width="644" height="212" fill="#fff"/>',
            f'<text x="12" y="26">{title}{numbers}</text>',
            *parts,
            "</svg>\n",
        ]
    )


PAGES = {"mapping.md": mapping, "shift.svg": shift}

if __name__ == "__main__":
    for name, write in PAGES.items():
        Path(__file__).with_name(name).write_text(write(), encoding="utf-8")
