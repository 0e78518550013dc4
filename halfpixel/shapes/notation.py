"""Every way to write a shape, read into `TensorSpec`s."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real

from halfpixel.errors import HalfpixelError, located
from halfpixel.limits import MAX_NESTING, MAX_TEXT
from halfpixel.shapes import xla
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec, ValueRange, Variable

_NUMBER = r"[0-9]{1,12}"
# `<=8`, `224`, `128..1024`, or `128..512..1024` with the preferred size in the middle.
_RANGE = rf"<=(?P<most>{_NUMBER})|(?P<span>{_NUMBER}(?:\.\.{_NUMBER}){{0,2}})"
# `B`, `4B`, `14*H` or `B^2`.
_SYMBOL = rf"(?:(?P<factor>{_NUMBER})[*·]?)?(?P<name>[^\W\d]\w*)(?:\^(?P<power>[1-8]))?"
# A symbol, a range, or both, as in `B=1..8` and `B<=8`.
_DIM = re.compile(rf"(?:{_SYMBOL}(?:=|(?=<=)|$))?(?:{_RANGE})?")
# `f32[1,3,8,8]{3,2,1,0}`, where the type and the layout are optional.
_XLA = re.compile(r"(?P<dtype>[\w.]*)\s*\[(?P<dims>[^][]*)\]\s*(?:\{(?P<layout>[0-9,\s]*)(?::[^{}]*)?\})?")
# `(1, 3, 8, 8)`, kn-graph's `Shape(B x 3 x 8 x 8)`, or a tuple of shapes.
_PARENTHESES = re.compile(r"(?:shape\s*)?\((?P<inside>.*)\)", re.IGNORECASE | re.DOTALL)
_BRACKET_OR_COMMA = re.compile(r"[][(){}]|,")
# A name may hold colons itself, as TensorFlow's do.
# Without brackets, a sign behind a comma belongs to a dimension, as in `1,3,32*H=2..10`.
_NAMED = re.compile(
    r"(?P<name>[^][(,*]+?|[^][(]+?(?=.*[\[(]))\s*[:=]\s*(?P<shape>[\w.]*\s*[\[(].*|[^][(:=]+(?:,[^][(:]*)?)"
)
# `0..255`, `-1.5..1.5` or `3`.
_REAL = r"[-+−]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?"
_VALUES = re.compile(rf"(?P<low>{_REAL})(?:\s*\.\.\s*(?P<high>{_REAL}))?", re.IGNORECASE)
_IN = re.compile(r"(?<=[\s\])}])in(?=[\s(])", re.IGNORECASE)
# Characters of one dimension that are read.
_MAX_DIM_TEXT = 200


def parse_shapes(declaration: object, depth: int = 0) -> list[TensorSpec]:
    """Read the tensors that a declaration describes. A tuple of shapes holds several.

    Args:
        declaration: Text, a `TensorSpec`, an XLA `ShapeProto`, a sequence of sizes, or a sequence of any of these.
        depth: How deeply this declaration is nested in another.
    """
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


def parse_shape(declaration: object) -> TensorSpec:
    """Read a declaration that must describe exactly one tensor."""
    specs = parse_shapes(declaration)
    if len(specs) != 1:
        raise HalfpixelError(f"one shape is needed here, and this holds {len(specs)}")
    return specs[0]


def split_name(text: str) -> tuple[str | None, str]:
    """Split `image:f32[1,3,8,8]`, as the command line takes it, into the name, if there is one, and the shape."""
    match = _NAMED.fullmatch(text.strip())
    if match is None:
        return None, text
    return match["name"].strip("'\" "), match["shape"]


def parse_trtexec(smallest: str | None, preferred: str | None, largest: str | None) -> dict[str, TensorSpec]:
    """Read trtexec's three shape flags, each `name:1x3x8x8,name:…`, into a range for each input.

    The preferred shape stands in for a missing smallest or largest one.
    """
    low = _trtexec_shapes(smallest)
    middle = _trtexec_shapes(preferred)
    high = _trtexec_shapes(largest)
    specs = {}
    for name in low | middle | high:
        if name in middle:
            shapes = [low.get(name, middle[name]), middle[name], high.get(name, middle[name])]
        elif name in low and name in high:
            shapes = [low[name], high[name]]
        else:
            raise HalfpixelError(f"input '{name}' needs --opt-shapes, or both --min-shapes and --max-shapes")
        if len({len(shape) for shape in shapes}) > 1:
            raise HalfpixelError(f"the shapes of input '{name}' differ in rank")
        ranges = ["..".join(map(str, sizes)) for sizes in zip(*shapes, strict=True)]
        with located(f"input '{name}'"):
            specs[name] = _untyped(ranges)
    return specs


def is_by_name(shapes: object) -> bool:
    """Whether `shapes` maps input names to shapes. A `ShapeProto` as JSON is a mapping too, but not by name."""
    return isinstance(shapes, Mapping) and not xla.is_shape_proto(shapes)


def _trtexec_shapes(text: str | None) -> dict[str, tuple[int, ...]]:
    """Read one of trtexec's flags into a fixed shape for each name."""
    if not text:
        return {}
    shapes = {}
    for item in text.split(","):
        name, shape = split_name(item)
        spec = parse_shape(shape)
        if name is None or not spec.is_fixed:
            raise HalfpixelError(f"'{item}' is not of the form name:1x3x224x224")
        shapes[name] = spec.shape_at({})
    return shapes


def _parse_text(text: str, depth: int) -> list[TensorSpec]:
    """Read text in XLA's notation, a tuple of shapes, or a list of dimensions with or without parentheses."""
    shape, *values = _IN.split(text, maxsplit=1)
    # Inside a tuple's parentheses, the values belong to one of its members.
    if values and shape.count("(") == shape.count(")"):
        return [parse_shape(shape).with_values(_parse_values(values[0].strip()))]
    bracketed = _XLA.fullmatch(text)
    if bracketed:
        return [_parse_xla(bracketed)]
    parenthesised = _PARENTHESES.fullmatch(text)
    if parenthesised:
        inside = parenthesised["inside"].strip()
        if "[" in inside or "(" in inside:
            return parse_shapes(_split(inside), depth + 1)
        return [_untyped(_split_dims(inside))]
    if not text or "[" in text or "]" in text:
        raise HalfpixelError(f"'{text:.80}' is not a shape; write one such as 'f32[1,3,224,224]'")
    return [_untyped(_split_dims(text))]


def _parse_values(text: str) -> list[ValueRange]:
    """Read what follows `in`: one range, or one for each element in parentheses."""
    listed = _PARENTHESES.fullmatch(text)
    ranges = []
    for item in (listed and _split(listed["inside"])) or [text]:
        match = _VALUES.fullmatch(item)
        if match is None:
            raise HalfpixelError(f"'{item:.80}' is not a range of values; write in 0..255, or in (1,3,8..64,8..64)")
        low, high = (float(end.replace("−", "-")) for end in (match["low"], match["high"] or match["low"]))
        ranges.append(ValueRange(low, high))
    return ranges


def _parse_xla(match: re.Match[str]) -> TensorSpec:
    """Read a match of `_XLA`."""
    spec = _untyped(_split(match["dims"]))
    order = match["layout"]
    # A layout orders memory and leaves the logical axes alone, so it only has to be valid.
    if order and sorted(_split(order)) != [str(axis) for axis in range(spec.rank)]:
        raise HalfpixelError(f"the layout {{{order}}} doesn't list each of the {spec.rank} axes once")
    if not match["dtype"]:
        return spec
    return TensorSpec(DType.named(match["dtype"]), spec.dims)


def _split_dims(text: str) -> list[str]:
    """Split `1,3,8,8`, `B x 3 x 8 x 8` or `1x3x8x8` into its dimensions."""
    if "," in text or not text:
        return _split(text)
    # Where the separators have spaces around them, a name may hold an x itself.
    spaced = re.split(r"\s[x×]\s", text, flags=re.IGNORECASE)
    if len(spaced) > 1:
        return spaced
    return re.split("[xX×]", text)


def _split(text: str) -> list[str]:
    """Split at the commas that no bracket encloses."""
    items = []
    start = 0
    depth = 0
    for mark in _BRACKET_OR_COMMA.finditer(text):
        if mark[0] in "[({":
            depth += 1
        elif mark[0] in "])}":
            depth -= 1
        elif depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    last = text[start:].strip()
    return [*items, last] if last else items


def _untyped(dims: Sequence[str]) -> TensorSpec:
    """A shape with these dimensions that states no element type."""
    return TensorSpec(DType.F32, tuple(map(_parse_dim, dims)), states_dtype=False)


def _parse_dim(written: str) -> Dim:
    """Read one dimension, such as `224`, `128..1024`, `<=8`, `14*H=16..74` or `?`."""
    text = written.strip()[:_MAX_DIM_TEXT]
    text = re.sub(r"\s*([*·=^]|<=|\.\.)\s*", r"\1", text)  # Spaces around an operator.
    text = re.sub(r"^([0-9]+)\.0+$", r"\1", text)  # A whole number written as a float.
    if text in ("?", "-1", "None"):
        return UNKNOWN
    match = _DIM.fullmatch(text)
    # Every part of the pattern is optional, so it also matches nothing at all, and `B=` without its range.
    if match is None or not text or text.endswith("="):
        raise HalfpixelError(f"'{written:.80}' is not a dimension; write 224, 128..1024, <=8, B=1..8, 14*H=16..74 or ?")

    bounds = []
    if match["most"]:
        bounds = [1, int(match["most"])]
    elif match["span"]:
        bounds = [int(bound) for bound in match["span"].split("..")]
    factor = int(match["factor"] or 1)
    if 0 in bounds or factor == 0:
        raise HalfpixelError(f"the dimension '{written}' has a size of zero")

    variable = Variable(match["name"] or "")
    if bounds:
        preferred = bounds[1] if len(bounds) == 3 else None
        variable = replace(variable, low=bounds[0], high=bounds[-1], preferred=preferred)
    if not variable.name and variable.low == variable.high:
        return Dim(variable.low)
    return Dim(factor, variable, int(match["power"] or 1))
