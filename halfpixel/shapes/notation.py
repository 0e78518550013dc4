"""Every way to write a shape, read into `TensorSpec`s."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from halfpixel.errors import HalfpixelError, located
from halfpixel.limits import MAX_NESTING, MAX_TEXT
from halfpixel.shapes import xla
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec, Variable

_NUMBER = r"[0-9]{1,12}"
_RANGE = rf"<=(?P<most>{_NUMBER})|(?P<span>{_NUMBER}(?:\.\.{_NUMBER}){{0,2}})"
_SYMBOL = rf"(?:(?P<factor>{_NUMBER})[*·]?)?(?P<name>[^\W\d]\w*)(?:\^(?P<power>[1-8]))?"
_DIM = re.compile(rf"(?:{_SYMBOL}(?:=|(?=<=)|$))?(?:{_RANGE})?")
_XLA = re.compile(r"(?P<dtype>[\w.]*)\s*\[(?P<dims>[^][]*)\]\s*(?:\{(?P<layout>[0-9,\s]*)(?::[^{}]*)?\})?")
_PARENTHESES = re.compile(r"(?:shape\s*)?\((?P<inside>.*)\)", re.IGNORECASE | re.DOTALL)
_COMMA_OUTSIDE_BRACKETS = re.compile(r"[][(){}]|,")
# A name may hold colons itself, as TensorFlow's do.
_NAMED = re.compile(r"(?P<name>[^][(]+?)\s*[:=]\s*(?P<shape>[\w.]*\s*[\[(].*|[^][(:=]+)")


def parse_shapes(declaration: Any, depth: int = 0) -> list[TensorSpec]:
    """The tensors of one declaration. A tuple holds several."""
    if depth > MAX_NESTING:
        raise HalfpixelError(f"a shape is nested more than {MAX_NESTING} deep")
    if isinstance(declaration, TensorSpec):
        return [declaration]
    if isinstance(declaration, str):
        if len(declaration) > MAX_TEXT:
            raise HalfpixelError(f"a shape is longer than the limit, {MAX_TEXT} characters")
        return _parse_text(declaration.strip(), depth)
    if xla.is_shape_proto(declaration):
        return xla.read(declaration)
    if isinstance(declaration, Sequence):
        if any(isinstance(item, Real) or item is None for item in declaration):
            return [_untyped(["?" if item is None else str(item) for item in declaration])]
        return [spec for item in declaration for spec in parse_shapes(item, depth + 1)]
    raise HalfpixelError(f"{declaration!r:.80} is not a shape; write one such as 'f32[1,3,224,224]'")


def parse_shape(declaration: Any) -> TensorSpec:
    specs = parse_shapes(declaration)
    if len(specs) != 1:
        raise HalfpixelError(f"one shape is needed here, and this holds {len(specs)}")
    return specs[0]


def split_name(text: str) -> tuple[str | None, str]:
    """`image:f32[1,3,8,8]`, as the command line takes it, as a name and a shape."""
    match = _NAMED.fullmatch(text.strip())
    if match is None:
        return None, text
    return match["name"].strip("'\" "), match["shape"]


def parse_trtexec(smallest: str | None, preferred: str | None, largest: str | None) -> dict[str, TensorSpec]:
    """The values of trtexec's three flags, each `name:1x3x8x8,name:…`. A missing one is taken from the others."""
    low, middle, high = (_trtexec_shapes(text) for text in (smallest, preferred, largest))
    specs = {}
    for name in low | middle | high:
        if name not in middle and not (name in low and name in high):
            raise HalfpixelError(f"input '{name}' needs --opt-shapes, or both --min-shapes and --max-shapes")
        stated = [low.get(name, middle.get(name)), middle.get(name), high.get(name, middle.get(name))]
        shapes = [shape for shape in stated if shape is not None]
        if len({len(shape) for shape in shapes}) > 1:
            raise HalfpixelError(f"the shapes of input '{name}' differ in rank")
        with located(f"input '{name}'"):
            specs[name] = _untyped(["..".join(map(str, sizes)) for sizes in zip(*shapes, strict=True)])
    return specs


def is_by_name(shapes: Any) -> bool:
    return isinstance(shapes, Mapping) and not xla.is_shape_proto(shapes)


def _trtexec_shapes(text: str | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for item in text.split(",") if text else []:
        name, shape = split_name(item)
        spec = parse_shape(shape)
        if name is None or not spec.is_fixed:
            raise HalfpixelError(f"'{item}' is not of the form name:1x3x224x224")
        shapes[name] = spec.shape_at({})
    return shapes


def _parse_text(text: str, depth: int) -> list[TensorSpec]:
    if match := _XLA.fullmatch(text):
        spec = _untyped(_split(match["dims"]))
        order = match["layout"]
        # A layout orders memory and leaves the logical axes alone, so it only has to be valid.
        if order and sorted(_split(order)) != [str(axis) for axis in range(spec.rank)]:
            raise HalfpixelError(f"the layout {{{order}}} doesn't list each of the {spec.rank} axes once")
        return [TensorSpec(DType.named(match["dtype"]), spec.dims) if match["dtype"] else spec]
    if match := _PARENTHESES.fullmatch(text):
        text = match["inside"].strip()
        if "[" in text or "(" in text:
            return parse_shapes(_split(text), depth + 1)
    elif not text or "[" in text or "]" in text:
        raise HalfpixelError(f"'{text:.80}' is not a shape; write one such as 'f32[1,3,224,224]'")
    if "," in text or not text:
        return [_untyped(_split(text))]
    spaced = re.split(r"\s[x×]\s", text, flags=re.IGNORECASE)
    return [_untyped(spaced if len(spaced) > 1 else re.split("[xX×]", text))]


def _split(text: str) -> list[str]:
    """Split at the commas that no bracket encloses."""
    items, start, depth = [], 0, 0
    for mark in _COMMA_OUTSIDE_BRACKETS.finditer(text):
        depth += (mark[0] in "[({") - (mark[0] in "])}")
        if mark[0] == "," and depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    last = text[start:].strip()
    return [*items, last] if last else items


def _untyped(dims: Sequence[str]) -> TensorSpec:
    return TensorSpec(DType.F32, tuple(map(_parse_dim, dims)), states_dtype=False)


def _parse_dim(written: str) -> Dim:
    text = re.sub(r"^([0-9]+)\.0+$", r"\1", re.sub(r"\s*([*·=^]|<=|\.\.)\s*", r"\1", written.strip()[:200]))
    if text in ("?", "-1", "None"):
        return UNKNOWN
    match = _DIM.fullmatch(text) if text and not text.endswith("=") else None
    if match is None:
        raise HalfpixelError(f"'{written:.80}' is not a dimension; write 224, 128..1024, <=8, B=1..8, 14*H=16..74 or ?")
    bounds = (
        [1, int(match["most"])] if match["most"] else [int(end) for end in re.findall("[0-9]+", match["span"] or "")]
    )
    factor = int(match["factor"] or 1)
    if 0 in bounds or factor == 0:
        raise HalfpixelError(f"the dimension '{written}' has a size of zero")
    variable = Variable(match["name"] or "")
    if bounds:
        variable = replace(variable, low=bounds[0], high=bounds[-1], preferred=bounds[1] if len(bounds) == 3 else None)
    if not variable.name and variable.low == variable.high:
        return Dim(variable.low)
    return Dim(factor, variable, int(match["power"] or 1))
