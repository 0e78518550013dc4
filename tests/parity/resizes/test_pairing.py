"""Which of the graph's nodes a check takes for each of the source's resizes."""

import numpy as np
import torch
from onnx.helper import make_node
from torch.nn import functional

import halfpixel
from tests.support import onnx_model

SHAPE = [1, 3, 8, 12]
SIZES = {"large": np.int64([1, 3, 13, 17]), "larger": np.int64([1, 3, 14, 17]), "nhwc": np.int64([1, 13, 17, 3])}


def resize(name, x, mode="linear", sizes="large", **attributes):
    """A node whose output has its name."""
    return make_node("Resize", [x, "", "", sizes], [name], name, mode=mode, **attributes)


def model(*nodes):
    """The last node gives the output."""
    constants = {name: sizes for name, sizes in SIZES.items() if any(name in node.input for node in nodes)}
    return onnx_model(nodes, {"x": SHAPE}, {nodes[-1].output[0]: None}, constants)


def add(a, b):
    return make_node("Add", [a, b], ["y"])


def cosine():
    """Another tensor of the input's shape."""
    return make_node("Cos", ["x"], ["cos"])


def pool(name, x):
    return make_node("AveragePool", [x], [name], name, kernel_shape=[2, 2], strides=[2, 2])


class Area(torch.nn.Module):
    def forward(self, x):
        return functional.interpolate(x, size=(4, 6), mode="area")


def check(source, graph, **options):
    return halfpixel.check(source, graph, target="onnxruntime", **options)


def pairs(report):
    """For each resize: its name in the source, its node in the graph, and the verdict."""
    return [(result.path, result.node, result.status) for result in report.backends[0].resizes]


class TestByWhatFlowsIn:
    def source(self):
        return model(cosine(), resize("a", "x"), resize("b", "cos", "cubic"), add("a", "b"))

    def test_resizes_in_another_order_find_their_own(self):
        graph = model(cosine(), resize("first", "cos", "cubic"), resize("second", "x"), add("first", "second"))
        report = check(self.source(), graph)
        assert pairs(report) == [("a", "second", "passed"), ("b", "first", "passed")]
        assert report.passed

    def test_right_kernels_in_the_right_order_fail_on_each_others_inputs(self):
        graph = model(cosine(), resize("first", "cos"), resize("second", "x", "cubic"), add("first", "second"))
        assert pairs(check(self.source(), graph)) == [("a", "second", "failed"), ("b", "first", "failed")]

    def test_order_decides_between_resizes_of_one_tensor(self):
        source = model(resize("a", "x"), resize("b", "x", "cubic"), add("a", "b"))
        graph = model(resize("first", "x"), resize("second", "x", "cubic"), add("first", "second"))
        assert pairs(check(source, graph)) == [("a", "first", "passed"), ("b", "second", "passed")]

    def test_resize_of_the_same_tensor_to_another_size_is_paired_and_fails(self):
        report = check(model(resize("a", "x")), model(resize("node", "x", sizes="larger")))
        assert pairs(report) == [("a", "node", "failed")]
        assert "1x3x13x17 in the source, 1x3x14x17 in the graph" in report.cause


class TestMovedChannels:
    def source(self):
        return model(
            make_node("Transpose", ["x"], ["last"], perm=[0, 2, 3, 1]),
            resize("a", "last", sizes="nhwc"),
        )

    def graph(self, **attributes):
        return model(resize("node", "x", **attributes), make_node("Transpose", ["node"], ["y"], perm=[0, 2, 3, 1]))

    def test_channels_first_node_stands_for_a_channels_last_call(self):
        report = check(self.source(), self.graph())
        assert pairs(report) == [("a", "node", "passed")]
        assert report.backends[0].resizes[0].method == "weights"

    def test_its_fault_is_still_found(self):
        report = check(self.source(), self.graph(coordinate_transformation_mode="asymmetric"))
        assert pairs(report) == [("a", "node", "failed")]
        assert "half-pixel in the source, asymmetric in the graph" in report.cause


class TestRepeatedCall:
    def graph(self):
        return model(resize("once", "x"), add("once", "once"))

    def test_is_paired_twice_with_the_node_that_computes_it_once(self):
        source = model(resize("a", "x"), resize("b", "x"), add("a", "b"))
        assert pairs(check(source, self.graph())) == [("a", "once", "passed"), ("b", "once", "passed")]

    def test_another_resize_of_the_same_tensor_is_no_repeat(self):
        source = model(resize("a", "x"), resize("b", "x", "cubic"), add("a", "b"))
        report = check(source, self.graph())
        assert pairs(report) == [("a", "once", "passed"), ("b", None, "not decided")]
        assert not report.passed


class TestPooling:
    def test_node_stands_for_an_area_resize_of_the_same_tensor(self):
        report = check(Area(), model(pool("node", "x")), shapes="f32[1,3,8,12]")
        assert pairs(report) == [("", "node", "passed")]

    def test_node_on_another_tensor_does_not_though_its_shapes_fit(self):
        report = check(Area(), model(cosine(), pool("node", "cos")), shapes="f32[1,3,8,12]")
        assert pairs(report) == [("", None, "not decided")]

    def test_node_that_is_no_resize_is_not_reported(self):
        both = model(pool("pooled", "x"), resize("a", "pooled"))
        assert pairs(check(both, both)) == [("a", "a", "passed")]


class TestWhatIsLeft:
    def test_resize_that_the_graph_computes_in_another_way_is_probed_there(self):
        halves = make_node("Slice", ["x", "starts", "ends", "axes", "steps"], ["y"])
        bounds = {"starts": [0, 0], "ends": [8, 12], "axes": [2, 3], "steps": [2, 2]}
        graph = onnx_model([halves], {"x": SHAPE}, {"y": None}, {name: np.int64(v) for name, v in bounds.items()})
        report = check({"framework": "torch", "input": "f32[1,3,8,12]", "size": [4, 6]}, graph)
        (result,) = report.backends[0].resizes
        assert (result.node, result.status, result.method) == ("y", "passed", "weights")
        assert report.passed

    def test_resize_that_only_the_graph_has_is_not_decided(self):
        graph = model(cosine(), resize("extra", "cos"), resize("node", "x"), add("node", "extra"))
        report = check(model(resize("a", "x")), graph)
        assert pairs(report) == [("a", "node", "passed"), ("", "extra", "not decided")]

    def test_other_tensor_to_another_size_leaves_both_sides_open(self):
        report = check(model(resize("a", "x")), model(cosine(), resize("node", "cos", sizes="larger")))
        assert pairs(report) == [("a", None, "not decided"), ("", "node", "not decided")]
