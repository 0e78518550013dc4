"""Everywhere that an artefact is put on this machine: each runtime, and TensorRT's parser."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from halfpixel.convert.trial_build import TrialBuild
from halfpixel.errors import UnavailableError
from halfpixel.parity import backends
from halfpixel.parity.artefacts import Artefact, OnnxFile
from halfpixel.parity.audit import audit
from halfpixel.parity.backends import Loaded
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.report.results import Backend, Role
from halfpixel.runtimes.targets import TENSORRT
from halfpixel.runtimes.tensorrt import builder, products
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.shapes.declaration import Declaration


@dataclass(frozen=True)
class Deployment:
    """An artefact, loaded.

    Attributes:
        backends: Each runtime. An engine that was handed in comes first, and then ONNX Runtime's CPU.
        on_gpu: The one that counts where a run on a GPU is required.
        inspector: Its graph, unless it is a lone engine.
        audits: What TensorRT's parser made of that graph.
    """

    backends: Sequence[Loaded]
    on_gpu: Loaded
    inspector: Inspector | None = None
    audits: Sequence[Backend] = ()


def deploy(
    artefact: Artefact,
    engine: Loaded | None,
    declaration: Declaration,
    options: CheckOptions,
    trial_build: TrialBuild | None,
    cleanup: ExitStack,
) -> Deployment:
    """Load the artefact, until `cleanup`. `engine` is its own, and `declaration` is the source's."""
    file = artefact.onnx
    if file is None:
        assert engine is not None
        return Deployment([engine], engine)

    build, audits = _audit(artefact, file, options, trial_build)
    declaration = _for_artefact(declaration, artefact)
    cpu = backends.on_cpu(file, Role.OTHER_RUNTIME if engine else Role.ARTEFACT)
    cuda = cleanup.enter_context(closing(backends.on_cuda(file, declaration)))
    inspector = Inspector(file, cpu)
    if engine:
        return Deployment([engine, cpu, cuda], engine, inspector, audits)
    if build is None:
        return Deployment([cpu, cuda], cuda, inspector, audits)
    earlier = trial_build.engine.path if trial_build and trial_build.engine else None
    built = cleanup.enter_context(closing(backends.as_new_engine(file, declaration, build, earlier)))
    return Deployment([cpu, cuda, built], built, inspector, audits)


def _audit(
    artefact: Artefact, file: OnnxFile, options: CheckOptions, tried: TrialBuild | None
) -> tuple[BuildOptions | None, list[Backend]]:
    """The parser's findings, and how to build an engine with the same product. Neither if it isn't for TensorRT."""
    if not (options.target or artefact.target or TENSORRT).builds_engines:
        return None, []
    assert file.path is not None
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
