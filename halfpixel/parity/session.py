"""Set a check up: open both sides, load the artefact wherever it runs here, and gather the report."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from halfpixel.convert.trial_build import TrialBuild
from halfpixel.errors import HalfpixelError, UnavailableError, advising
from halfpixel.graph.metadata import PREPROCESSES_KEY, kept_outputs
from halfpixel.graph.precision import is_quantised
from halfpixel.parity import backends
from halfpixel.parity.artefacts import Artefact, OnnxFile
from halfpixel.parity.audit import audit
from halfpixel.parity.backends import Loaded
from halfpixel.parity.checking import Check, run_checks
from halfpixel.parity.compare.figures import Floors
from halfpixel.parity.conclusion import conclude
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.parity.reference.recording import Recording
from halfpixel.parity.reference.trials import Reference
from halfpixel.parity.report import Report
from halfpixel.parity.report.results import Backend, Role, Status
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.targets import TENSORRT
from halfpixel.runtimes.tensorrt import builder, products
from halfpixel.runtimes.tensorrt.engines import EngineRunner
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import DType

_NO_GPU = "a GPU is required, and the CUDA driver offers none; see: halfpixel doctor"
_GIVE_PIPELINE = ". If the source lacks the file's pipeline, give the --preprocess that it was converted with"


@dataclass(frozen=True)
class Verdict:
    """A check's report, and the error if it had to run on a GPU and didn't."""

    report: Report | None = None
    shortfall: UnavailableError | None = None


def run_check(source: NamedSource, converted: object, options: CheckOptions) -> Report:
    """Check `converted` against its source."""
    if options.require_gpu and gpu() is None:
        raise UnavailableError(_NO_GPU)
    verdict = verdict_on(source, converted, options)
    if verdict.shortfall or verdict.report is None:
        raise verdict.shortfall or AssertionError
    return verdict.report


def verdict_on(
    source: NamedSource,
    converted: object,
    options: CheckOptions,
    *,
    float32: object = None,
    needs_engine: bool = True,
    trial_build: TrialBuild | None = None,
) -> Verdict:
    """As `run_check`, for a caller that has a result to save whatever this machine lacks.

    `float32` is the same conversion without half precision, which must pass too. `trial_build` is what TensorRT has
    already made of the artefact.

    Without `needs_engine`, an engine that can't run here gets the verdict of the ONNX model that it was built from.
    """
    with ExitStack() as cleanup:
        artefact = Artefact.open(converted, cleanup)
        artefact = replace(artefact, plugins=[*artefact.plugins, *options.plugins])
        engine = backends.as_given_engine(artefact, options.builder) if artefact.engine else None
        _close_later(cleanup, engine)
        inputs = artefact.specs
        if engine and artefact.onnx is None:
            if not isinstance(engine.runner, EngineRunner):
                unrun = engine.results
                report = Report(source=source.label, artefact=artefact.label, backends=[unrun], cause=unrun.reason)
                return Verdict(report, _shortfall(engine) if options.require_gpu else None)
            inputs = engine.runner.specs()
            halves = [spec.dtype for spec in inputs.values() if spec.dtype.is_half]
            options = replace(options, precision=options.precision or next(iter(halves), None))
        kept = kept_outputs(artefact.onnx.model) if artefact.onnx else ()
        _require_effect(options, artefact)
        if _lacks_pipeline(source, artefact):
            cleanup.enter_context(advising(_GIVE_PIPELINE))
        reference = source.open(inputs, only_given=options.only_given_inputs, seed=options.seed, kept=kept)
        if isinstance(reference, Recording) and kept and not options.rules.only:
            options = replace(options, rules=replace(options.rules, only=kept))

        loaded = [engine] if engine else []
        audits: list[Backend] = []
        inspector, deployed = None, engine
        if artefact.onnx:
            build, audits = _audit(artefact, artefact.onnx, options, trial_build)
            cpu = backends.on_cpu(artefact.onnx, Role.OTHER_RUNTIME if engine else Role.ARTEFACT)
            declaration = _for_artefact(reference.declaration, artefact)
            cuda = backends.on_cuda(artefact.onnx, declaration)
            built = None
            if build and not engine:
                earlier = trial_build.engine.path if trial_build and trial_build.engine else None
                built = backends.as_new_engine(artefact.onnx, declaration, build, earlier)
            _close_later(cleanup, cuda, built)
            loaded += filter(None, [cpu, cuda, built])
            inspector, deployed = Inspector(artefact.onnx, cpu), engine or built or cuda

        checks = [Check(reference, loaded, inspector, options)]
        if float32 is not None:
            # It goes first: without the rounding, it shows a fault's place more surely.
            checks.insert(0, _of_float32(reference, Artefact.open(float32, cleanup), options))
        run_checks(reference, checks)
        lacks_engine = bool(engine and inspector and not needs_engine and _stands_in(inspector.cpu, engine))
        report = Report(
            source=reference.label,
            artefact=artefact.label,
            oracle="framework" if reference.is_real else "formula",
            backends=[backend.results for check in reversed(checks) for backend in check.backends] + audits,
            notes=reference.notes,
        )
        command = "" if source.is_loaded else source.converting_command(reference)
        report.cause, report.culprit, report.remedy = conclude(report, checks, command)
        if lacks_engine and report.passed:
            report.cause = "the ONNX model matches its source; the engine was not run"
        if options.layers:
            _add_layers(report, checks[-1])

    is_short = options.require_gpu and report.status is not Status.FAILED
    return Verdict(report, _shortfall(deployed) if is_short and deployed else None)


def _require_effect(options: CheckOptions, artefact: Artefact) -> None:
    has_figures = options.precision is DType.S8 or (
        artefact.onnx and is_quantised(artefact.onnx.model.graph.all_nodes())
    )
    if options.floors != Floors() and not has_figures:
        raise HalfpixelError("min_cosine, min_snr and min_agreement have no effect: they judge a quantised graph")


def _lacks_pipeline(source: NamedSource, artefact: Artefact) -> bool:
    """Whether the artefact has a pipeline in front, and the source was given none."""
    if artefact.onnx is None or PREPROCESSES_KEY not in artefact.onnx.model.metadata_props:
        return False
    return source.preprocess is None and not source.is_loaded and not source.is_recorded


def _close_later(cleanup: ExitStack, *loaded: Loaded | None) -> None:
    for backend in loaded:
        if backend and backend.runner:
            cleanup.callback(backend.runner.close)


def _of_float32(reference: Reference, artefact: Artefact, options: CheckOptions) -> Check:
    assert artefact.onnx is not None
    cpu = backends.on_cpu(artefact.onnx, Role.OTHER_RUNTIME)
    cpu.results.name += ", on the graph in float32"
    return Check(reference, [cpu], Inspector(artefact.onnx, cpu), options)


def _add_layers(report: Report, check: Check) -> None:
    layers = check.layers()
    report.layers = layers.by_module() if layers else []
    if not report.layers:
        report.notes.append("no layers are listed: that needs an ONNX graph that runs here, and the source's tensors")


def _audit(
    artefact: Artefact, file: OnnxFile, options: CheckOptions, tried: TrialBuild | None
) -> tuple[BuildOptions | None, list[Backend]]:
    """The parser's findings, and how to build an engine with the same product. Neither if it isn't for TensorRT."""
    if not (options.target or artefact.target or TENSORRT).builds_engines:
        return None, []
    is_strict = options.target is not None
    try:
        build = BuildOptions(artefact.product or products.choose(options.builder), plugins=artefact.plugins)
        parsed = tried.parsed if tried else builder.parse(file.model, file.path, build)
        return build, [audit(file, parsed, is_strict=is_strict)]
    except UnavailableError as error:
        if options.builder or is_strict:
            raise
        return None, [Backend(name="TensorRT parser", role=Role.AUDIT, reason=str(error))]


def _for_artefact(declaration: Declaration, artefact: Artefact) -> Declaration:
    """The source's declaration under the artefact's names, bounded by the sizes that the check tries."""
    largest = declaration.largest()
    bounded = {name: replace(variable, high=largest[name]) for name, variable in declaration.variables.items()}
    specs = declaration.with_variables(bounded).specs
    if set(specs) == set(artefact.specs):
        return Declaration(specs)
    return Declaration(dict(zip(artefact.specs, specs.values(), strict=False)))


def _shortfall(deployed: Loaded) -> UnavailableError | None:
    """The error for a required run on the GPU, if there was none."""
    backend = deployed.results
    if backend.status is not Status.NOT_RUN:
        return None
    cause = f"a run on the GPU is required, and {backend.name} was not run: {backend.reason}"
    return UnavailableError(cause if gpu() else _NO_GPU)


def _stands_in(cpu: Loaded, engine: Loaded) -> bool:
    """Give the ONNX model the artefact's role, if it was run and the engine was not."""
    if engine.results.status is not Status.NOT_RUN or cpu.results.status not in (Status.PASSED, Status.NOT_DECIDED):
        return False
    engine.results.role, cpu.results.role = Role.OTHER_RUNTIME, Role.ARTEFACT
    return True
