"""The verdict is a function of immutable observations."""

import pydantic
import pytest
import torch

import halfpixel
from halfpixel import OutputResult, Role, Status
from halfpixel.errors import ExportError, RunnerError, SourceError, UnavailableError
from halfpixel.parity.compare.figures import GivenFloors
from halfpixel.parity.observations import Observations, OutputObservation, RuntimeObservations
from halfpixel.parity.verdict import judge
from tests.parity.support import Function, check, converted_from, exported
from tests.support import parsed


def output(shapes, status, error=None):
    result = OutputResult(status=status, name="y", trial=f"random input {shapes}", error=error, allowed=1, cause="why")
    return OutputObservation("y", result.trial, shapes, is_given=False, result=result)


def verdict(*outputs):
    observed = Observations("source", "artefact", (RuntimeObservations("CPU", Role.ARTEFACT, outputs=outputs),))
    report = judge(observed, GivenFloors())
    assert report == judge(observed, GivenFloors())
    return report


def test_each_size_must_have_been_compared_once():
    unrun = output("4", Status.NOT_RUN)
    assert verdict(unrun, output("4", Status.PASSED, 0)).passed
    assert verdict(unrun, output("5", Status.PASSED, 0)).status == "not decided"
    assert unrun.result.status is Status.NOT_RUN


def test_headline_and_detail_cite_the_worst_trial():
    report = verdict(output("4", Status.FAILED, 2), output("5", Status.FAILED, 9), output("6", Status.FAILED, 3))
    headline, _, detail = str(report).splitlines()
    assert ("on random input 5" in headline, detail.endswith("worst of 3: random input 5")) == (True, True)


def test_results_cannot_be_changed():
    with pytest.raises(pydantic.ValidationError):
        verdict(output("4", Status.FAILED, 2)).backends[0].outputs[0].status = Status.PASSED


def test_errors_of_the_stages_are_siblings():
    kinds = [SourceError, ExportError, RunnerError, UnavailableError]
    assert [kind.__bases__ for kind in kinds] == [(halfpixel.HalfpixelError,)] * 4


def test_source_that_runs_out_of_memory_has_rejected_no_size():
    def forward(x):
        if x.shape[1] > 30:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return x.neg()

    report = check(Function(forward), exported(Function(torch.neg), (1, 8), varying=(1,)), shapes="f32[1,4..40]")
    assert (report.status, "not enough memory" in report.cause) == ("not run", True)


@pytest.mark.slow
def test_shape_guard_is_not_passed_by_a_source_that_rejects_random_values():
    import tensorflow as tf

    @tf.function
    def picky(x):
        with tf.control_dependencies([tf.debugging.assert_greater(x, 5.0)]):
            return x * 2 if x.shape[1] == 9 else x + 1

    with pytest.raises(halfpixel.HalfpixelError):
        halfpixel.to_onnx(picky, shapes="f32[1,4..40]")


class TestRandomSource:
    @pytest.mark.parametrize(
        "draw",
        [torch.randn_like, lambda x: torch.nn.functional.dropout(x, 0.3, training=True)],
        ids=["noise", "dropout"],
    )
    def test_it_is_not_decided_and_its_other_outputs_are_compared(self, draw):
        def model(gain):
            return Function(lambda x: {"steady": gain * x.exp(), "drawn": x + 1e-2 * draw(x)})

        graphs = [exported(Function(lambda x, k=k: (k * x.exp(), x * 1)), (2, 40)) for k in (1, 1.01)]
        for source in (model(1), halfpixel.record(model(1), shapes="f32[2,40]")):
            right, wrong = (check(source, graph) for graph in graphs)
            assert (right.status, "the source is random" in right.cause, wrong.status) == (
                "not decided",
                True,
                "failed",
            )

    def test_it_widens_no_allowance(self):
        source = parsed("g (float[99] x) => (float[99] y) { n = RandomNormalLike<scale=0.1>(x) y = Add(x, n) }")
        report = check(source, parsed("g (float[99] x) => (float[99] y) <float k = {0.8}> { y = Mul(x, k) }"))
        assert (report.status, "the source is random" in report.cause) == ("not decided", True)


def test_output_that_only_the_source_has_gets_a_hint():
    both = Function(lambda x: {"boxes": x.exp(), "for_training": x.neg()})
    report = converted_from(Function(lambda x: {"boxes": x.exp()}), both, "f32[4]")
    assert (report.status, report.remedy) == ("failed", "if it isn't needed, add --outputs boxes")
