"""Defaults, help and suggestions for somebody who is new."""

import io
import json
import logging
from pathlib import Path

import onnx
import pytest

from halfpixel import progress
from halfpixel.cli import main
from halfpixel.cli.screen import Screen
from halfpixel.sources.naming import name_of
from tests import heads
from tests.support import ANTIALIAS, SEGMENTER, invoke


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("case.json").write_text(json.dumps(ANTIALIAS))
    onnx.save(heads.mapper(), "model.onnx")


def test_output_is_named_after_the_model_unless_that_is_taken():
    assert "Wrote case.onnx" in invoke("convert", "case.json").output
    Path("case.onnx").write_text("mine")
    done = invoke("convert", "case.json")
    assert (done.exit_code, "with -o" in done.output, Path("case.onnx").read_text()) == (2, True, "mine")


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("hf:facebook/detr-resnet-50", "detr-resnet-50"),
        ("timm:resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("ultralytics:runs/best.pt", "best"),
        ("models/unet.py:build", "unet"),
        ("nets.zoo:small_vit", "small_vit"),
        ("hf:..", "model"),
    ],
)
def test_names(source, name):
    assert name_of(source) == name


@pytest.mark.parametrize("name", main.commands)
def test_help_ends_in_examples_of_its_own_flags(name):
    examples = invoke(name, "--help").output.partition("\nExamples:\n")[2].splitlines()
    known = {flag for each in main.commands[name].params for flag in (*each.opts, *each.secondary_opts)}
    assert examples and all(line.startswith(f"  halfpixel {name}") for line in examples)
    assert {word for line in examples for word in line.split() if word.startswith("-")} <= known


def test_help_has_groups_and_says_what_a_source_is():
    shown = invoke("convert", "--help").output
    assert all(f"\n{title}:\n" in shown for title in ("SOURCE may be", "The model", "TensorRT", "The check", "Reports"))


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("convert facebook/detr-resnet-50", "hf:facebook/detr-resnet-50"),
        ("convert resnet18.a1_in1k", "timm:resnet18.a1_in1k"),
        ("convert resnet50", "timm:resnet50 or torchvision:resnet50"),
        ("convert case.json out.onnx", "halfpixel convert case.json -o out.onnx"),
        ("convert case.json --fp16", "--precision fp16"),
        ("check model.onnx net.py:build", "halfpixel check net.py:build model.onnx"),
        ("check model.onnx hf:a/b", "halfpixel check hf:a/b model.onnx"),
        ("check a.engine model.onnx", "halfpixel check model.onnx a.engine"),
        ("run photo.jpg model.onnx", "halfpixel run model.onnx photo.jpg"),
        ("export case.json", "Did you mean 'convert'"),
        ("chekc", "Did you mean 'check'"),
        ("convert", "give a SOURCE"),
    ],
)
def test_suggestions(line, meant):
    done = invoke(*line.split())
    assert done.exit_code == 2 and meant in done.output, done.output


@pytest.mark.slow
def test_log_has_a_line_for_each_stage():
    done = invoke("convert", SEGMENTER, "--shape", "1,3,40..80,40..80", "--precision", "fp16")
    assert [line.split()[0] for line in done.stderr.splitlines()] == [
        "Loading",
        "Converting",
        "Looking",
        "Parsing",
        "Checking...",
    ]
    assert "node_" not in done.output and "  image: f32[1,3,40..80,40..80]" in done.stdout


def test_terminal_has_one_bar_with_a_count_and_the_time_left(monkeypatch, caplog):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    screen = Screen(io.StringIO(), shown := io.StringIO())
    monkeypatch.setattr(progress.LOGGER, "handlers", [screen])
    with caplog.at_level(logging.DEBUG, "halfpixel"):
        progress.stage("Checking")
        for done in range(3):
            progress.step("[b]input", done, 7)
    screen.end_progress()
    assert all(text in shown.getvalue() for text in ("Checking", "2/7", " left", "[b]input"))
