import random

import pytest

from halfpixel import HalfpixelError
from halfpixel.shapes.declaration import Declaration, bind
from halfpixel.shapes.notation import parse_shape, parse_shapes, parse_trtexec, split_name


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *(
            (text, "f32[1,3,8,8]")
            for text in ["f32[1,3,8,8]", " Float32[1, 3, 8, 8] ", "1x3x8x8", "1X3X8X8", "1 × 3 × 8 × 8"]
        ),
        *(
            (text, "f32[1,3,8,8]")
            for text in ["(1, 3, 8, 8)", "[1,3,8.0,8]", "1,3,8,8", "f32[1,3,8,8]{1,3,2,0}", [1, 3, 8.0, 8]]
        ),
        ("bf16[8,128]{1,0:T(8,128)}", "bf16[8,128]"),
        ("s64[]", "s64[]"),
        ("f32[<=8,3,128..1024,128..512..1024]", "f32[1..8,3,128..1024,128..512..1024]"),
        ("u8[B = 1..8, ?, 14 * H=16..74]", "u8[B=1..8,?,14*H=16..74]"),
        ("(B x 3 x 8 x 8)", "f32[B,3,8,8]"),
        ("Shape(4B x 3 x 8)", "f32[4*B,3,8]"),
        ("(B^2 x 8)", "f32[B^2,8]"),
        ("(max=1..4 x 8)", "f32[max=1..4,8]"),
        ([None, 3], "f32[?,3]"),
    ],
)
def test_spellings(written, meant):
    assert str(parse_shape(written)) == meant


def test_tuple_holds_several_inputs():
    assert list(map(str, parse_shapes("(f32[1,3]{1,0}, (s64[1,77], pred[]))"))) == ["f32[1,3]", "s64[1,77]", "pred[]"]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("f33[1]", "did you mean 'f32'"),
        ("f32[0,3]", "size of zero"),
        ("f32[8..4]", "must rise"),
        ("f32[2.5]", "not a dimension"),
        ("f32[1,,3]", "not a dimension"),
        ("f32[1 3]", "not a dimension"),
        ("f32[1,3", "not a shape"),
        ("", "not a shape"),
        ("f32[1,3]{0,0}", "layout"),
        ("f32[1,1,1,1,1,1,1,1,1]", "limit is 8"),
        ("f32[99999999999]", "limit"),
        ("(" * 500 + "f32[1]" + ")" * 500, "nested"),
    ],
)
def test_mistakes(written, cause):
    with pytest.raises(HalfpixelError, match=cause):
        parse_shape(written)


def test_names_on_the_command_line():
    texts = ["x:f32[1,3]", "a/b:0=1x3", "in:0:1x3", "f32[B=1..8,3]", "x=(B x 3)", "f32[8]{0:T(8)}"]
    assert [split_name(text)[0] for text in texts] == ["x", "a/b:0", "in:0", None, "x", None]
    assert split_name("1,3,32*H=2..10") == (None, "1,3,32*H=2..10")
    assert split_name("x:1,3,32*H=2..10") == ("x", "1,3,32*H=2..10")


def test_trtexec_flags():
    specs = parse_trtexec("x:1x3x8x8,'y:0':1x4", "x:2x3x16x8", "x:4x3x32x8,'y:0':4x4")
    assert {name: str(spec) for name, spec in specs.items()} == {
        "x": "f32[1..2..4,3,8..16..32,8]",
        "y:0": "f32[1..4,4]",
    }
    with pytest.raises(HalfpixelError, match="needs --opt-shapes"):
        parse_trtexec("x:1x3", None, None)


def test_named_dimension_is_equal_wherever_it_appears():
    declaration = Declaration.of(bind(["f32[B=1..8,14*H=2..9]", "s64[2B,B^2]"], ["a", "b"]))
    for values in declaration.samples():
        a, b = declaration.seeded_inputs(values, 0).values()
        assert (b.shape, a.shape[1] % 14) == ((2 * len(a), len(a) ** 2), 0)
    with pytest.raises(HalfpixelError, match="two ranges"):
        Declaration.of(bind(["f32[B=1..8]", "f32[B=1..4]"], ["a", "b"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["f32[1,3,8,8]{1,3,2,0}", "bf16[<=8,3]", "u8[?,4]", "s64[]", "(f32[2,<=5], (pred[1], f64[3]))"]
)
def test_shape_proto_agrees_with_xla(text):
    from google.protobuf import json_format
    from jaxlib import xla_client
    from tensorflow.compiler.xla import xla_data_pb2

    content = xla_client.Shape(text).to_serialized_proto()
    message = xla_data_pb2.ShapeProto.FromString(content)
    forms = [
        content,
        message,
        json_format.MessageToDict(message),
        json_format.MessageToDict(message, preserving_proto_field_name=True),
    ]
    assert [parse_shapes(form) for form in forms] == [parse_shapes(text)] * 4


def test_any_text_or_bytes_is_a_shape_that_prints_back_or_our_own_error():
    rng, parsed = random.Random(0), 0
    pieces = [
        "f32",
        "u8",
        "[",
        "]",
        "(",
        ")",
        "{",
        "}",
        ",",
        "..",
        "<=",
        "=",
        "*",
        "^",
        "x",
        " ",
        "B",
        "0",
        "1",
        "8",
        "?",
        "-",
        ".",
        "é",
        "²",
    ]
    for _ in range(20_000):
        text = list(rng.choice(["f32[B=1..8,3,14*H=2..4..9]", "(4B x 3)", "(u8[<=2]{0}, f32[])", "1x3x8"]))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text[at : at + rng.randint(0, 2)] = rng.choices(pieces, k=rng.randint(0, 2))
        try:
            specs = parse_shapes(rng.randbytes(rng.randint(0, 12)) if rng.random() < 0.1 else "".join(text))
        except HalfpixelError:
            continue
        parsed += 1
        assert [parse_shape(str(spec)) for spec in specs] == specs, "".join(text)
    assert parsed > 1000


@pytest.mark.parametrize(
    "text",
    ["f32[1,3,H=8..64,W=8..64] in 0..255", "s64[2] in 12..64", "s64[4] in (1,3,8..64,8..64)", "f32[9] in -2.5..1e+20"],
)
def test_values_are_read_and_written_back(text):
    assert parse_shape(text).declared == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("f32[4] in 9..1", "rise"),
        ("u8[4] in 0..256", "can't hold"),
        ("s64[4] in 0..0.5", "can't hold"),
        ("s64[3] in (1,2)", "2 values are listed"),
    ],
)
def test_values_that_make_no_sense_are_refused(text, cause):
    with pytest.raises(HalfpixelError, match=cause):
        parse_shape(text)
