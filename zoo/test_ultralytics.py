"""`ultralytics:best.pt`, with their own loader as the judge. Their package is only in the zoo's environment."""

from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from ultralytics import YOLO
from ultralytics.nn.backends.base import BaseBackend

from halfpixel import cli
from zoo import finding


@pytest.fixture(autouse=True)
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wrapper = YOLO("yolo11n.yaml")
    wrapper.model, wrapper.ckpt = finding.yolo11(), {}
    wrapper.save("best.pt")


def convert(*arguments):
    return CliRunner().invoke(cli.main, ["convert", *arguments])


def test_their_loader_takes_the_file_and_the_header():
    done = convert("ultralytics:best.pt", "-o", "best.onnx", "--engine", "best.engine", "--ultralytics-header")
    assert done.exit_code == 0, done.output
    photo = finding.photos(640, 640)[0]
    wanted, found = (YOLO(name).predict(photo, verbose=False)[0].boxes.data for name in ("best.pt", "best.onnx"))
    assert len(wanted) > 0
    torch.testing.assert_close(found, wanted, atol=0.01, rtol=0)
    assert BaseBackend.engine_header("best.engine")[1]["stride"] == "32"


def test_bad_files_are_refused():
    assert "write ultralytics:best.pt" in convert("best.pt").output
    assert "can't be read" in convert("ultralytics:yolo11n.pt").output
    Path("best.pt").write_bytes(Path("best.pt").read_bytes()[:5000])
    assert "doesn't load in Ultralytics" in convert("ultralytics:best.pt").output
