"""Compare a graph's answer with its library's.

A threshold or an NMS turns any rounding into other boxes, so the comparison has two halves where it can. The network's
outputs are held to the source's, like any others. The answer is then held to what the library makes of the graph's own
network outputs, which leaves only float32's rounding of the last steps to explain.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from operator import add

import numpy as np

from halfpixel.answers import COUNT, Answer, Task, answers_in
from halfpixel.answers.agreement import Agreement
from halfpixel.answers.differences import Differences
from halfpixel.errors import RunnerError
from halfpixel.graph.stages import without_network
from halfpixel.parity.artefacts import OnnxFile
from halfpixel.parity.compare.outputs import REAL_INPUTS
from halfpixel.parity.compare.rules import OutputNames
from halfpixel.parity.feeds import feeds_for
from halfpixel.parity.observations import OutputObservation
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.rounding import Effort, Noise
from halfpixel.parity.reference.trials import Trial, shapes_of
from halfpixel.parity.report.results import Figures, OutputResult, Status
from halfpixel.parity.resize_check import Effects
from halfpixel.resize import allowances
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.postprocessing.stage import Answering, Postprocessing

# Gives how far each of the network's outputs may be off.
Rounding = Callable[[Tensors], Tensors]

# A near tie shows under about every other nudge, and what a few nudges leave almost whole is no near tie.
_MOST_NUDGES, _FEW_NUDGES, _FEW_DIFFERENCES = 48, 4, 16


class AnswerCheck:
    """The answers of one artefact.

    Args:
        stage: The source's postprocessing.
        file: The artefact's graph, if it has the border between its network and its postprocessing.
        precision: The narrowest type that its network computes in.
        options: What the user asked.
    """

    def __init__(self, stage: Postprocessing, file: OnnxFile | None, precision: DType, options: CheckOptions) -> None:
        self._stage = stage
        self._task = stage.steps.task
        self._file = file
        self._precision = precision
        self._options = options
        self._rng = np.random.default_rng(options.seed)
        self._probed: set[str] = set()

    def run(self, trial: Trial, found: Tensors, inner: Tensors | None) -> list[OutputObservation]:
        """Judge what a back end gave. `inner` has its own network's outputs, where they can be read."""
        answering = self._stage.on(trial.inputs)
        wanted = answering.of_source(trial.outputs)
        if fault := _malformed(found, wanted, self._task):
            return [self._observed(trial, Status.FAILED, fault)]
        answers = answers_in(found, self._task)
        agreement = reduce(add, (Agreement.of(*pair, self._task) for pair in zip(wanted, answers, strict=True)))

        if inner is None or any(inner[name].shape != y.shape for name, y in trial.outputs.items()):
            return [self._end_to_end(trial, answering, answers, agreement)]
        fault = self._unexplained(answering, inner, answers, self._in_float32)
        if not fault and self._stage.has_own_run:
            fault = self._unexplained(answering, trial.outputs, wanted, self._in_float32)
            fault = fault and f"the model gives another answer than its parts do: {fault}"
        observed = self._observed(trial, Status.FAILED if fault else Status.PASSED, fault, agreement)
        return [observed, *self._on_probes(trial, answering, wanted)]

    def _end_to_end(
        self, trial: Trial, answering: Answering, answers: Sequence[Answer], agreement: Agreement
    ) -> OutputObservation:
        """Without a look inside, all that the network's own rounding may do has to be allowed for."""
        if self._precision is DType.S8:
            return self._observed(trial, None, "", agreement)

        def rounding(outputs: Tensors) -> Tensors:
            noise, least = trial.reruns.noise(Effort.USUAL), self._in_float32(outputs)
            difference = sum(each.relative for each in Effects.unseen(trial).differences)
            for name in least:
                y = outputs[name]
                measured = noise.get(name) or Noise.guessed(y, DType.of(y.dtype))
                least[name] = least[name] + measured.allowance(y, self._precision, difference)
            return least

        if fault := self._unexplained(answering, trial.outputs, answers, rounding):
            return self._observed(trial, Status.FAILED, fault, agreement)
        if agreement.total and agreement.agreeing < allowances.LEAST_COMPARED * agreement.total:
            return self._observed(trial, Status.NOT_RUN, f"{agreement}, and near ties in the source explain the rest")
        return self._observed(trial, Status.PASSED, "", agreement)

    def _on_probes(self, trial: Trial, answering: Answering, real: Sequence[Answer]) -> list[OutputObservation]:
        """Run the postprocessing alone on made-up outputs: at the first size, and where real ones show little."""
        shapes, is_first = shapes_of(trial.inputs), not self._probed
        if shapes in self._probed or not (is_first or _shows_little(real, self._task)):
            return []
        self._probed.add(shapes)
        runner, names = self._postprocessing
        label, observed = f"made-up outputs of the network for {shapes}", []
        for is_crowded in (False, True) if is_first and self._task is Task.DETECT else (False,):
            outputs = answering.probe(trial.outputs, self._rng, is_crowded=is_crowded)
            try:
                found = runner.run(self._feeds(trial) | {names[name]: y for name, y in outputs.items()})
            except RunnerError as error:
                fault = str(error)
            else:
                fault = _malformed(found, real, self._task)
                fault = fault or self._unexplained(answering, outputs, answers_in(found, self._task), self._in_float32)
            observed.append(self._observed(trial, Status.FAILED if fault else Status.PASSED, fault, label=label))
        return observed

    def _unexplained(
        self, answering: Answering, outputs: Tensors, answers: Sequence[Answer], rounding: Rounding
    ) -> str:
        """How the answers differ from what the library makes of these outputs, unless their rounding explains it."""
        amounts: Tensors = {}
        for image, found in enumerate(answers):
            wanted = answering.answer(outputs, image)
            left = Differences.between(wanted, found, self._task, self._tolerances(wanted))
            total = len(left)
            for number in range(_MOST_NUDGES):
                if not left or (number >= _FEW_NUDGES and len(left) > max(total / 2, _FEW_DIFFERENCES)):
                    break
                amounts = amounts or rounding(outputs)
                nudged = _nudged(outputs, amounts, image, number, has_classes=self._task is Task.DETECT)
                left = left.unexplained_by(answering.answer(nudged, 0))
            if left:
                return f"in image {image + 1}, {left}" if len(answers) > 1 else str(left)
        return ""

    def _in_float32(self, outputs: Tensors) -> Tensors:
        floats = {name: y for name, y in outputs.items() if DType.of(y.dtype).is_float}
        return {name: allowances.for_postprocessing(y, is_resized=self._task.gives_map) for name, y in floats.items()}

    def _tolerances(self, wanted: Answer) -> Tensors:
        given = {name: self._options.rules.tolerance(OutputNames(name, name)) for name in wanted}
        floats = [name for name, y in wanted.items() if y.dtype.kind == "f"]
        return {name: each.atol + each.rtol * np.abs(wanted[name]) for name in floats if (each := given[name])}

    @cached_property
    def _postprocessing(self) -> tuple[OnnxRuntimeRunner, dict[str, str]]:
        """The graph behind the network, and its name for each of the network's outputs."""
        assert self._file is not None
        model, names = without_network(self._file.inspectable)
        return OnnxRuntimeRunner(model), names

    def _feeds(self, trial: Trial) -> Tensors:
        runner, names = self._postprocessing
        own = [name for name in runner.inputs if name not in names.values()]
        return feeds_for(runner, trial.inputs, own)

    def _observed(
        self, trial: Trial, status: Status | None, cause: str, agreement: Agreement | None = None, label: str = ""
    ) -> OutputObservation:
        """Without a status, the answer is left to its figures."""
        name, label, result = self._task.main_output, label or trial.label, None
        if status:
            remedy = REAL_INPUTS if status is Status.NOT_RUN else ""
            result = OutputResult(status=status, name=name, trial=label, cause=cause, remedy=remedy)
        if result and agreement:
            figures = Figures(measure=agreement.measure, agreement=agreement.share, answers=agreement.total)
            result = result.model_copy(
                update={"figures": figures, "error": agreement.error, "cause": cause or str(agreement)}
            )
        return OutputObservation(name, label, shapes_of(trial.inputs), trial.is_given, result, agreement=agreement)


def _nudged(outputs: Tensors, amounts: Tensors, image: int, number: int, *, has_classes: bool) -> Tensors:
    """One image's outputs, with each float moved by up to its amount. Every other nudge is the opposite of the last."""
    rng, nudged = np.random.default_rng(number // 2), {}
    for name, batch in outputs.items():
        y = nudged[name] = batch[image : image + 1]
        if name in amounts:
            shares = (2 * rng.random(y.shape, np.float32) - 1) * (-1) ** number
            moved = y + shares * amounts[name][image : image + 1]
            # A whole number among a detector's rows may be a class.
            nudged[name] = np.where(has_classes & (np.rint(y) == y), y, moved).astype(np.float32)
    return nudged


def _shows_little(answers: Sequence[Answer], task: Task) -> bool:
    """Whether a wrong way back to the raw image could give the same: there is no box, or a map is flat."""
    values = [answer[task.main_output] for answer in answers]
    return task is not Task.CLASSIFY and all(y.size == 0 or y.min() == y.max() for y in values)


def _malformed(found: Tensors, wanted: Sequence[Answer], task: Task) -> str:
    """What is wrong with the form of a graph's outputs, if anything."""
    expected = {name: y.shape[1:] for name, y in wanted[0].items()}
    if missing := [name for name in (*expected, *[COUNT] * (task is Task.DETECT)) if name not in found]:
        return f"the graph has no output '{missing[0]}'; it has {', '.join(found)}"
    for name, shape in expected.items():
        y, rows = found[name], () if task.gives_map else found[task.main_output].shape[1:2]
        if y.shape != (len(wanted), *rows, *shape) or (y.dtype.kind == "f") != (wanted[0][name].dtype.kind == "f"):
            return f"'{name}' is {TensorSpec.of(y)}, and the source has {TensorSpec.of(wanted[0][name])} for an image"
    if not task.gives_map and np.any(np.diff(found["scores"].astype(np.float32), axis=1) > 0):
        return "its rows are not sorted by their scores"
    if task is Task.DETECT:
        counts = found[COUNT]
        if counts.shape != (len(wanted),) or np.any((counts < 0) | (counts > found["scores"].shape[1])):
            return f"'{COUNT}' is {counts}, which is no number of rows for each image"
        if any(found[name][image, count:].any() for name in expected for image, count in enumerate(counts)):
            return f"its rows past '{COUNT}' are not zero"
    return ""
