"""The sentence that says how two tables differ."""

import numpy as np

from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.parity.resizes.cause import explain_difference
from halfpixel.resize.tables import Table

SIDES = ("ONNX", "TensorRT")


def linear(coordinates):
    node = {"framework": "onnx", "input": "f32[20]", "sizes": [33], "mode": "linear"}
    return parse_descriptor(node | {"coordinate_transformation_mode": coordinates}).resize().tables()[0]


def test_sides_are_called_by_the_given_names():
    sentence = explain_difference(linear("half_pixel"), linear("asymmetric"), 20, sides=SIDES)
    assert sentence.startswith("half-pixel in ONNX, asymmetric in TensorRT")


def test_given_name_is_used_where_no_rule_explains_a_table():
    table = linear("half_pixel")
    arbitrary = Table(table.indices, np.random.default_rng(0).random(table.weights.shape))
    assert explain_difference(table, arbitrary, 20, sides=SIDES).startswith("the weights differ from ONNX's")
