"""Run a check: open both sides, observe them, and have the observations judged."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from halfpixel.answers import OUTPUTS
from halfpixel.convert.results import OnnxResult
from halfpixel.convert.trial_build import TrialBuild
from halfpixel.errors import HalfpixelError, UnavailableError, advising
from halfpixel.graph.metadata import PREPROCESSES_KEY, kept_outputs
from halfpixel.graph.precision import is_quantised
from halfpixel.graph.stages import StoredStages, network_outputs, without_postprocessing
from halfpixel.parity import backends
from halfpixel.parity.answer_check import AnswerCheck
from halfpixel.parity.artefacts import Artefact, OnnxFile
from halfpixel.parity.deployment import Deployment, deploy
from halfpixel.parity.dequantising import dequantised
from halfpixel.parity.feeds import source_names
from halfpixel.parity.graph_check import AnswerGraphCheck, GraphCheck, run_trials
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.observations import Graph, Observations, RuntimeObservations
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.parity.reference.recording import Recording
from halfpixel.parity.reference.trials import Reference
from halfpixel.parity.report import Report
from halfpixel.parity.report.results import Role, Status
from halfpixel.parity.verdict import judge
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.tensorrt.engines import EngineRunner
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType
from halfpixel.sources.postprocessing.stage import Postprocessing

_NO_GPU = "a GPU is required, and the CUDA driver offers none; see: halfpixel doctor"
_GIVE_PIPELINE = ". If the source lacks the file's pipeline, give the --preprocess that it was converted with"
_NO_LAYERS = "no layers are listed: that needs an ONNX graph that runs here, and the source's tensors"
_ONLY_FIGURES = "the graph has quantised operators in place of Q/DQ, so its outputs are held to their figures only"


@dataclass(frozen=True)
class FreshConversion:
    """What is at hand where the artefact has just been converted.

    Attributes:
        label: Its name in the report.
        float32: The same conversion without half precision, which must pass too.
        trial_build: What TensorRT has already made of it.
        notes: Remarks for the report.
    """

    label: str
    float32: OnnxResult | None = None
    trial_build: TrialBuild | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Checked:
    """A check's report, and the error if it had to run on a GPU and didn't."""

    report: Report
    shortfall: UnavailableError | None = None


def run_check(source: NamedSource, converted: object, options: CheckOptions) -> Report:
    """Check `converted` against its source."""
    if options.require_gpu and gpu() is None:
        raise UnavailableError(_NO_GPU)
    checked = check_artefact(source, converted, options)
    if checked.shortfall:
        raise checked.shortfall
    return checked.report


def check_artefact(
    source: NamedSource, converted: object, options: CheckOptions, fresh: FreshConversion | None = None
) -> Checked:
    """As `run_check`, for a caller that has a result to save whatever this machine lacks."""
    with ExitStack() as cleanup:
        observed, on_gpu = _observe(source, converted, options, fresh, cleanup)
    report = judge(observed, options.floors)
    unrun = [backend for backend in report.backends if backend.name == on_gpu and backend.status is Status.NOT_RUN]
    if not (options.require_gpu and unrun) or report.status is Status.FAILED:
        return Checked(report)
    cause = f"a run on the GPU is required, and {on_gpu} was not run: {unrun[0].reason}"
    return Checked(report, UnavailableError(cause if gpu() else _NO_GPU))


def _observe(
    source: NamedSource, converted: object, options: CheckOptions, fresh: FreshConversion | None, cleanup: ExitStack
) -> tuple[Observations, str]:
    """The observations, and the name of the back end that counts as the run on a GPU."""
    artefact = Artefact.open(converted, cleanup)
    artefact = replace(artefact, plugins=[*artefact.plugins, *options.plugins])
    engine, inputs = None, artefact.specs
    stages = StoredStages.of(artefact.onnx.model) if artefact.onnx else StoredStages()
    if artefact.engine:
        engine = cleanup.enter_context(closing(backends.as_given_engine(artefact, options.builder)))
    if engine and artefact.onnx is None:
        if not isinstance(engine.runner, EngineRunner):
            unrun = RuntimeObservations(engine.name, engine.role, reason=engine.reason)
            return Observations(source.label, artefact.label, [unrun]), engine.name
        inputs, stages = engine.runner.specs(), engine.runner.stages

    source = source.with_stages(stages)
    _require_effect(options, artefact, has_answer=bool(source.postprocess) or Postprocessing.option in stages.steps)
    if _lacks_pipeline(source, artefact):
        cleanup.enter_context(advising(_GIVE_PIPELINE))
    kept = kept_outputs(artefact.onnx.model) if artefact.onnx else ()
    source = replace(source, request=replace(source.request, compared_outputs=tuple(options.rules.only)))
    reference = source.open(inputs, only_given=options.only_given_inputs, seed=options.seed, kept=kept)
    if isinstance(reference, Recording) and kept and not options.rules.only:
        options = replace(options, rules=replace(options.rules, only=kept))

    trial_build = fresh.trial_build if fresh else None
    deployment = deploy(artefact, engine, reference.declaration, options, trial_build, cleanup)
    float32 = Artefact.open(fresh.float32, cleanup).onnx if fresh and fresh.float32 else None
    observed = _run(reference, fresh.label if fresh else artefact.label, deployment, float32, options)
    observed = replace(
        observed,
        notes=(*observed.notes, *(fresh.notes if fresh else ())),
        convert_command="" if fresh else source.converting_command(reference),
        needs_engine=not (fresh and engine),
    )
    return observed, deployment.on_gpu.name


def _run(
    reference: Reference, label: str, deployment: Deployment, float32: OnnxFile | None, options: CheckOptions
) -> Observations:
    """Put the trials to the artefact, and to the graphs that go with it."""
    inspector, runtimes, graph = deployment.inspector, deployment.backends, Graph.ARTEFACT
    whole_options, stage = options, reference.postprocessing
    if stage:
        inspector, options = _network_in(inspector), _for_network(options)
        runtimes, graph = [inspector.cpu] if inspector else [], Graph.NETWORK
        float32 = float32 and OnnxFile(None, without_postprocessing(float32.model))

    notes, without_levels = [], None
    if inspector and _is_judged_by_figures(inspector, reference, options):
        source_graph = float32.model if float32 else reference.float_graph()
        file = dequantised(inspector.file, source_graph, _example_for(inspector, reference))
        without_levels = _on_cpu(file) if file else None
        notes += [] if file else [_ONLY_FIGURES]
    checks = [GraphCheck(reference, runtimes, inspector, options, graph, without_levels)]
    if float32:
        wide = _on_cpu(float32)
        checks.append(GraphCheck(reference, [wide.cpu], wide, options, Graph.FLOAT32))
    if stage:
        checks.append(_answer_check(reference, stage, deployment, checks[0], whole_options))

    observed = _observed_runtimes(reference, checks)
    found = checks[0].layers() if options.layers else None
    layers = found.by_module() if found else []
    notes += [note for check in checks for note in check.notes]
    notes += [_NO_LAYERS] if options.layers and not layers else []
    return Observations(
        source=reference.label,
        artefact=label,
        runtimes=tuple(sorted(observed, key=lambda each: each.graph is not Graph.ARTEFACT)),
        audits=tuple(deployment.audits),
        is_real=reference.is_real,
        notes=tuple(dict.fromkeys([*reference.notes, *notes])),
        layers=tuple(layers),
        resize_nodes=frozenset(inspector.rules if inspector else ()),
    )


def _network_in(whole: Inspector | None) -> Inspector | None:
    """The part of a graph in front of its postprocessing, if the file says where that begins."""
    if whole is None or not network_outputs(whole.file.model):
        return None
    return _on_cpu(OnnxFile(None, without_postprocessing(whole.file.model)))


def _for_network(options: CheckOptions) -> CheckOptions:
    """A tolerance that names an output is for the answer. One that names none is for the network too."""
    if options.rules.only:
        raise HalfpixelError("an answer is compared as a whole; leave out --outputs")
    return replace(options, rules=options.rules.unnamed(OUTPUTS))


def _answer_check(
    reference: Reference, stage: Postprocessing, deployment: Deployment, network: GraphCheck, options: CheckOptions
) -> GraphCheck:
    whole = deployment.inspector
    own = DType.F32
    if whole:
        own = DType.S8 if is_quantised(whole.file.model.graph.all_nodes()) else whole.file.precision
    answers = AnswerCheck(stage, whole.file if whole else None, options.precision or own, options)
    inner = (network, whole.cpu) if whole and network.runs_here else None
    return AnswerGraphCheck(reference, deployment.backends, options, answers, inner)


def _observed_runtimes(reference: Reference, checks: Sequence[GraphCheck]) -> list[RuntimeObservations]:
    """What each runtime shows. Where this machine can't run all the trials, none has passed."""
    reason = ""
    try:
        run_trials(reference, checks)
    except UnavailableError as error:
        reason = f"the source can't run: {error}"
    return [replace(each, reason=each.reason or reason) for check in checks for each in check.observations()]


def _on_cpu(file: OnnxFile) -> Inspector:
    return Inspector(file, backends.on_cpu(file, Role.OTHER_RUNTIME))


def _example_for(inspector: Inspector, reference: Reference) -> Tensors | None:
    """The first given inputs, under the graph's names."""
    runner, example = inspector.cpu.runner, reference.example
    if runner is None or example is None:
        return None
    return {name: example[own] for name, own in source_names(runner.inputs, example).items()}


def _is_judged_by_figures(inspector: Inspector, reference: Reference, options: CheckOptions) -> bool:
    has_levels = inspector.cpu.runner is not None and is_quantised(inspector.file.typed.graph.all_nodes())
    return has_levels and not reference.is_quantised and options.precision in (None, DType.S8)


def _require_effect(options: CheckOptions, artefact: Artefact, *, has_answer: bool) -> None:
    has_levels = artefact.onnx is not None and is_quantised(artefact.onnx.model.graph.all_nodes())
    floors = replace(options.floors, agreement=None) if has_answer else options.floors
    if floors.stated and not (has_levels or options.precision is DType.S8):
        raise HalfpixelError("min_cosine, min_snr and min_agreement have no effect: they judge a quantised graph")


def _lacks_pipeline(source: NamedSource, artefact: Artefact) -> bool:
    """Whether the artefact has a pipeline in front that it doesn't record, and the source was given none."""
    if artefact.onnx is None or PREPROCESSES_KEY not in artefact.onnx.model.metadata_props:
        return False
    return source.preprocess is None and not source.is_loaded and not source.is_recorded
