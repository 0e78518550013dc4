"""A check fails a wrong answer, and says what is wrong with it."""

import numpy as np
import onnx
import pytest
from onnx import helper

import halfpixel
from halfpixel.testing import assert_parity
from tests import heads
from tests.heads import DETECT, FRAMES, KEYPOINTS, LETTERBOX, MASKS


def converted(model, steps):
    return halfpixel.to_onnx(model, shapes=FRAMES, preprocess=LETTERBOX, postprocess=steps).model


def check(model, file, steps=None):
    return halfpixel.check(model, file, postprocess=steps, target="onnxruntime")


def with_output_changed(file, name, op_type, *constants, **attributes):
    (last,) = (node for node in file.graph.node if name in node.output)
    last.output[0] = "before"
    names = [f"operand{number}" for number in range(len(constants))]
    file.graph.initializer.extend(map(onnx.numpy_helper.from_array, map(np.asarray, constants), names))
    file.graph.node.append(helper.make_node(op_type, ["before", *names], [name], **attributes))
    return file


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"confidence": 0.61}, "boxes are missing"),
        ({"iou": 0.55}, "boxes are not the source's"),
        ({"box_format": "xywh"}, "boxes are missing"),
        ({"class_agnostic": True}, "boxes are missing"),
        ({"max_candidates": 15}, "boxes are missing"),
        ({"geometry": "stretch"}, "coordinates of boxes differ"),
        ({"clip": False}, "coordinates of boxes differ"),
    ],
)
def test_other_steps_fail(wrong, cause):
    steps = DETECT | {"max_detections": 100}
    report = check(heads.detector(), converted(heads.detector(), steps | wrong), steps)
    assert report.status == "failed" and cause in report.cause, report


def test_wrong_threshold_fails_where_the_network_finds_nothing():
    steps = DETECT | {"confidence": 0.999}
    assert "neither side finds a box" in check(heads.detector(), converted(heads.detector(), steps)).cause
    report = check(heads.detector(), converted(heads.detector(), steps | {"confidence": 0.995}), steps)
    assert report.status == "failed" and "made-up outputs" in report.cause, report


@pytest.mark.parametrize(
    ("model", "steps", "output", "rank"),
    [
        (heads.detector(), MASKS, "masks", 4),
        (heads.mapper(), "segment", "labels", 3),
        (heads.mapper(1), "depth", "depth", 3),
    ],
)
def test_map_that_is_shifted_by_a_pixel_fails(model, steps, output, rank):
    file = converted(model, steps)
    assert_parity(model, file)
    shift = np.zeros((2, rank), np.int64)
    shift[:, -1] = 1, -1
    report = check(model, with_output_changed(file, output, "Pad", shift.ravel()))
    assert report.status == "failed" and "pixels" in report.cause, report


@pytest.mark.parametrize(
    ("output", "change", "cause"),
    [
        ("boxes", ("Mul", np.float32(1.001)), "coordinates of boxes differ"),
        ("keypoints", ("Mul", np.float32(1.001)), "values of keypoints differ"),
        ("scores", ("Sqrt",), "scores differ"),
        ("count", ("Sub", np.int64(1)), "rows past 'count' are not zero"),
    ],
)
def test_changed_output_fails(output, change, cause):
    report = check(heads.detector(), with_output_changed(converted(heads.detector(), KEYPOINTS), output, *change))
    assert report.status == "failed" and cause in report.cause, report


def test_wrong_network_fails_behind_right_steps():
    file = converted(heads.classifier(), "classify")
    (kernel,) = (x for x in file.graph.initializer if x.name == "kernel")
    kernel.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(kernel) * np.float32(1.01), "kernel"))
    report = check(heads.classifier(), file)
    assert report.status == "failed" and report.culprit == "maps", report


def test_file_that_does_not_mark_its_network_is_checked_from_end_to_end():
    for wrong, passes in (({}, True), ({"confidence": 0.7}, False)):
        file = converted(heads.detector(), DETECT | {"max_detections": 100} | wrong)
        for node in file.graph.node:
            del node.metadata_props[:]
        assert check(heads.detector(), file, DETECT | {"max_detections": 100}).passed is passes


def test_recording_has_the_stages(tmp_path):
    path = tmp_path / "a.recording"
    halfpixel.record(heads.detector(), shapes=FRAMES, preprocess=LETTERBOX, postprocess=MASKS).save(path)
    assert_parity(path, converted(heads.detector(), MASKS))
    assert not check(path, converted(heads.detector(), MASKS | {"iou": 0.1})).passed
