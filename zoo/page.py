"""Keep each side's outcome, and write docs/models.md from them."""

import json
import shlex
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from zoo.entries import ENTRIES, Entry
from zoo.pipelines import DEPLOYED, Deployed
from zoo.sides import PIXELS, PLAIN_SECONDS, SHARES, TOLERANCES, Outcome, Verdict

RESULTS = Path("build/zoo")
PRECISIONS = ("fp32", "fp16")
SIDES = ("halfpixel", "dynamo", "TorchScript")
_COLUMNS = [(side, precision) for precision in PRECISIONS for side in SIDES]
_METHOD = f"""\
## Method

Each file is run in ONNX Runtime on a CPU at the smallest, the middle, the largest and two awkward sizes, and compared
with PyTorch in float32 directly. It is right if no value is off by more than {TOLERANCES["fp32"]:.1%} of the output's
largest, or in fp16 if the error's length is within {TOLERANCES["fp16"]:.0%} of the output's. RT-DETR's rows may come
in any order. An engine is built with TensorRT-RTX {version("tensorrt-rtx")}, and **none was run**.

`dynamo` and `TorchScript` are the two exporters of `torch.onnx.export` in PyTorch {version("torch")}. Each gets the
model at its largest size with the varying axes marked, after `.half()` for fp16, and has {PLAIN_SECONDS} seconds.
Fixed sizes are not measured. halfpixel has no time limit, and was fixed until these models passed, so others may fare
worse.

Seeded weights show that a graph computes what the model does, and say nothing of accuracy on a task. Those models are
the libraries' own classes, and the large ones have fewer layers or channels. SegNet and the deformable layer are
written after their papers: see [`zoo/models.py`](../zoo/models.py).
"""
_ANSWERS = f"""\
## From a frame to the answer

Each file has [both stages](postprocessing.md). It runs on four photos with added grain at three sizes, YOLO in
batches too, beside its library's own pipeline in float32. In fp32 it is right if {SHARES["fp32"]:.1%} of the boxes
or pixels agree, with each box within {PIXELS} pixels. In fp16 it needs {SHARES["fp16"]:.0%}: seeded scores lie close
together, so an NMS may keep a box's neighbour in its place. A depth has the tolerances above. See
[`zoo/finding.py`](../zoo/finding.py) for the weights.
"""


def save(outcome: Outcome, entry: Entry | Deployed, side: str, precision: str) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    _path(entry, side, precision).write_text(json.dumps(asdict(outcome)))


def page() -> str:
    rows = {entry: [_load(entry, *column) for column in _COLUMNS] for entry in ENTRIES}
    totals = [sum(map(_is_good, column)) for column in zip(*rows.values(), strict=True)]
    lines = [
        "# Models\n",
        f"{len(ENTRIES)} published architectures, unedited, with sizes that vary. `make zoo` writes this page.\n",
        _row("model", "weights", *(f"{side}, {precision}" for side, precision in _COLUMNS)),
        "|---" * (2 + len(_COLUMNS)) + "|",
        _row("**right and builds**", "", *(f"**{total}**" for total in totals)),
    ]
    for entry, outcomes in rows.items():
        lines.append(_row(entry.name, "real" if entry.has_real_weights else "seeded", *map(_cell, outcomes)))
    lines += ["\n✓ is right at every size that was tried, and builds.\n", _METHOD, "## The commands\n"]
    lines += [
        "In a clone, each with `-o model.onnx --engine model.engine`, and again with `--precision fp16`:\n",
        "```sh",
    ]
    lines += [f"halfpixel convert {shlex.join(entry.arguments)}" for entry in ENTRIES]
    return "\n".join([*lines, "```\n", answers()])


def answers() -> str:
    lines = [_ANSWERS, _row("model", "weights", *PRECISIONS), "|---" * (2 + len(PRECISIONS)) + "|"]
    for entry in DEPLOYED:
        outcomes = [_load(entry, "answer", precision) for precision in PRECISIONS]
        cells = [f"{_cell(outcome)} {outcome.agreement}" for outcome in outcomes]
        lines.append(_row(entry.name, "real" if entry.has_real_weights else "seeded", *cells))
    commands = [f"halfpixel convert {shlex.join(entry.arguments)}" for entry in DEPLOYED]
    return "\n".join([*lines, "\n```sh", *commands, "```"])


def _path(entry: Entry | Deployed, side: str, precision: str) -> Path:
    return RESULTS / f"{entry.name}.{side}.{precision}.json"


def _load(entry: Entry | Deployed, side: str, precision: str) -> Outcome:
    fields = json.loads(_path(entry, side, precision).read_text())
    return Outcome(**fields | {"verdict": Verdict(fields["verdict"])})


def _is_good(outcome: Outcome) -> bool:
    return outcome.verdict is Verdict.RIGHT and outcome.builds and not outcome.check


def _cell(outcome: Outcome) -> str:
    if _is_good(outcome):
        return "✓"
    if outcome.verdict in (Verdict.REFUSED, Verdict.SLOW):
        return outcome.verdict.value
    verdict = "**wrong**" if outcome.verdict is Verdict.WRONG else outcome.verdict.value
    if not outcome.builds:
        return f"{verdict}, doesn't build"
    return f"{verdict}, fails its check" if outcome.check else verdict


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    Path("docs/models.md").write_text(page() + "\n", encoding="utf-8")
