"""Convert one model in each way, and compare the file with PyTorch directly. The product's check has no say here."""

import copy
import multiprocessing
import signal
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from click.testing import CliRunner
from torch import nn

import halfpixel
from halfpixel import EngineResult, OnnxResult, cli
from halfpixel.answers import Task, answers_in
from halfpixel.answers.agreement import Agreement
from halfpixel.convert.options import EngineOptions
from halfpixel.errors import HalfpixelError, summary
from halfpixel.graph import onnx_files
from halfpixel.runtimes.targets import TENSORRT
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import DType, TensorSpec
from zoo.entries import Entry
from zoo.finding import photos
from zoo.pipelines import Deployed

PLAIN_SECONDS = 120
# In float32: the largest error over the largest value. In float16: the length of the error over that of the output.
TOLERANCES = {"fp32": 1e-3, "fp16": 5e-2}
# Of an answer: the share of its boxes, pixels or images that must agree, and how far a box may be off in float32.
SHARES, PIXELS = {"fp32": 0.999, "fp16": 0.9}, 0.5


class Verdict(str, Enum):
    RIGHT = "right"
    WRONG = "wrong"
    FAILS = "fails at some sizes"
    REFUSED = "refused"
    SLOW = "too slow"


@dataclass(frozen=True)
class Outcome:
    """What one way made of a model. `check` is the exit status of our own command."""

    verdict: Verdict
    builds: bool = False
    error: float = 0.0
    check: int = 0
    detail: str = ""
    agreement: str = ""


class Flat(nn.Module):
    """A model with its wanted outputs as a tuple, as the plain exporters need it."""

    def __init__(self, model: nn.Module, count: int | None = None) -> None:
        super().__init__()
        self.model, self.count = model, count
        self.eval()

    @classmethod
    def of(cls, entry: Entry) -> "Flat":
        return cls(entry.load(), len(entry.outputs) or None)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        leaves = torch.utils._pytree.tree_leaves(self.model(*inputs))
        return tuple(filter(torch.is_tensor, leaves))[: self.count]


def declaration_of(entry: Entry, dtype: DType = DType.F32) -> Declaration:
    specs = [parse_shape(shape) for shape in entry.shapes]
    return Declaration.of({f"x{i}": TensorSpec(dtype, s.dims).with_values(s.values) for i, s in enumerate(specs)})


def export_plainly(model: nn.Module, declaration: Declaration, path: Path | None, *, dynamo: bool = True) -> Any:
    """`torch.onnx.export`, at the largest size, with each varying axis marked."""
    inputs = tuple(map(torch.from_numpy, declaration.seeded_inputs(declaration.largest(), 0).values()))
    axes = {name: [axis for axis, dim in enumerate(s.dims) if dim.variable] for name, s in declaration.specs.items()}
    options: dict[str, Any] = {"dynamic_axes": axes}
    if dynamo:
        options = {"dynamic_shapes": (tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes.values()),)}
    return torch.onnx.export(
        model, inputs, path, input_names=list(axes), opset_version=18, dynamo=dynamo, verbose=False, **options
    )


def with_halfpixel(entry: Entry | Deployed, precision: str, folder: Path) -> Outcome:
    files = ["-o", str(folder / "ours.onnx"), "--engine", str(folder / "ours.engine")]
    done = CliRunner().invoke(cli.main, ["convert", *entry.arguments, "--precision", precision, *files])
    written = sorted(folder.glob("ours*.onnx"))
    lines = [line for line in done.output.splitlines() if line.startswith(("Parity", "Error"))]
    if not written:
        return Outcome(Verdict.REFUSED, check=done.exit_code, detail=done.output[-600:])
    builds = any(folder.glob("*.engine"))
    if isinstance(entry, Entry):
        verdict, error = _compared(entry, written[0], precision)
        return Outcome(verdict, builds, error, done.exit_code, " ".join(lines))
    agreement = _agreement(entry, written[0])
    verdict = Verdict.RIGHT if _is_close(agreement, precision) else Verdict.WRONG
    return Outcome(verdict, builds, agreement.error, done.exit_code, " ".join(lines), str(agreement))


def with_pytorch(entry: Entry, precision: str, dynamo: bool, folder: Path) -> Outcome:
    is_half = precision == "fp16"
    path, declaration = folder / "plain.onnx", declaration_of(entry, DType.F16 if is_half else DType.F32)
    model = Flat.of(entry).half() if is_half else Flat.of(entry)
    signal.alarm(PLAIN_SECONDS)
    try:
        export_plainly(model, declaration, path, dynamo=dynamo)
    except Exception as failure:
        return Outcome(Verdict.REFUSED, detail=summary(failure))
    signal.alarm(0)
    verdict, error = _compared(entry, path, precision)
    try:
        EngineResult.build(
            OnnxResult(onnx_files.load(path), [], declaration, TENSORRT, []), EngineOptions.of({}).within(declaration)
        )
    except HalfpixelError as refusal:
        return Outcome(verdict, False, error, detail=summary(refusal))
    return Outcome(verdict, True, error)


def apart(side: Callable[..., Outcome], *arguments: object) -> Outcome:
    """Run a side in a copy of this process, which its alarm ends, and which leaves no trace on the next."""
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(side, *arguments, Path(folder)).result()
        except BrokenProcessPool:
            return Outcome(Verdict.SLOW)


def _compared(entry: Entry, path: Path, precision: str) -> tuple[Verdict, float]:
    """The worst error at the smallest, the preferred, the largest and two awkward sizes."""
    declaration, options = declaration_of(entry), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model, errors, fails = Flat.of(entry), [0.0], False
    try:
        session = onnxruntime.InferenceSession(path, options)
    except Exception:
        return Verdict.FAILS, 0.0
    for seed, sizes in enumerate(declaration.samples()):
        inputs = list(declaration.seeded_inputs(sizes, 100 + seed).values())
        with torch.no_grad():
            # Some models remember the last size that they saw.
            wanted = [y.numpy() for y in copy.deepcopy(model)(*map(torch.from_numpy, inputs))]
        ends = zip(session.get_inputs(), inputs, strict=True)
        try:
            found = session.run(None, {end.name: x.astype("f2" if "16" in end.type else "f4") for end, x in ends})
        except Exception:
            fails = True
            continue
        errors += [_error(a, b, precision, entry.is_ranked) for a, b in zip(wanted, found, strict=True)]
    worst = float(np.max(np.nan_to_num(errors, nan=np.inf)))
    if worst > TOLERANCES[precision]:
        return Verdict.WRONG, worst
    return Verdict.FAILS if fails else Verdict.RIGHT, worst


@torch.no_grad()
def _agreement(entry: Deployed, path: Path) -> Agreement:
    """That of the file's answers with the library's own, on each photo at the smallest, an odd and the largest size."""
    model, ours, total = entry.load(), halfpixel.load(path), Agreement(entry.task)
    theirs = entry.pipeline_of(model)
    for batch, size in enumerate([(360, 480), (601, 487), (720, 1280)], 1):
        frames, batch = photos(*size), min(batch, entry.batch or 1)
        for group in np.split(frames, range(batch, len(frames), batch)):
            found = answers_in(ours(group if entry.batch else group[0]), entry.task)
            for frame, answer in zip(group, found, strict=True):
                total += Agreement.of(theirs(frame, model), answer, entry.task)
    return total


def _is_close(agreement: Agreement, precision: str) -> bool:
    if agreement.task is Task.DEPTH:
        return agreement.distance <= TOLERANCES[precision]
    wrong_masks = agreement.wrong_mask_pixels / max(agreement.mask_pixels, 1)
    is_near = precision != "fp32" or agreement.distance <= PIXELS
    return is_near and min(agreement.share or 0, 1 - wrong_masks) >= SHARES[precision]


def _error(wanted: np.ndarray, found: np.ndarray, precision: str, is_ranked: bool) -> float:
    if wanted.shape != found.shape:
        return np.inf
    found = found.astype(np.float32)
    if is_ranked:
        distances = np.abs(wanted[0, :, None] - found[0]).sum(axis=-1)
        found = found[:, distances.argmin(axis=1)]
    if precision == "fp32":
        return float(np.abs(found - wanted).max() / np.abs(wanted).max())
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
