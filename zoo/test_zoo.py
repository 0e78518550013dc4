"""Each model is right with halfpixel and builds. What every side made of it is saved for the page."""

import pytest
import torch

import halfpixel
from zoo.entries import ENTRIES
from zoo.page import PRECISIONS, save
from zoo.pipelines import DEPLOYED
from zoo.sides import Verdict, apart, with_halfpixel, with_pytorch


@pytest.fixture(scope="session", autouse=True)
def imported():
    """Each side runs in a fork, so the exporters' slow imports are done once."""
    halfpixel.to_onnx(torch.nn.ReLU(), shapes="f32[1..4]")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
class TestEachSide:
    @pytest.fixture(autouse=True)
    def with_its_library_imported(self, entry):
        entry.load()

    def test_halfpixel(self, entry, precision):
        outcome = apart(with_halfpixel, entry, precision)
        save(outcome, entry, "halfpixel", precision)
        assert (outcome.verdict, outcome.builds, outcome.check) == (Verdict.RIGHT, True, 0), outcome

    @pytest.mark.parametrize("exporter", ["dynamo", "TorchScript"])
    def test_plain_exporter_is_tried(self, entry, precision, exporter):
        outcome = apart(with_pytorch, entry, precision, exporter == "dynamo")
        save(outcome, entry, exporter, precision)
        assert outcome.builds or outcome.detail or outcome.verdict is Verdict.SLOW, "each failure has its cause"


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("entry", DEPLOYED, ids=lambda entry: entry.name)
def test_answer_is_the_librarys(entry, precision):
    outcome = apart(with_halfpixel, entry, precision)
    save(outcome, entry, "answer", precision)
    assert (outcome.verdict, outcome.builds, outcome.check) == (Verdict.RIGHT, True, 0), outcome
