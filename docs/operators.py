"""Write docs/operators.md: the rewrites, and what becomes of PyTorch's operators on the samples of its own tests.

`python -m docs.operators NAME...` tries only those operators and writes nothing. A wrong value exits 1.
"""

import random
import re
import sys
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from enum import Enum
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import halfpixel
from halfpixel.convert.rewrites.catalogue import RULES

PAGE = Path(__file__).with_suffix(".md")
MARK = "<!-- `make operators` writes the rest. -->"
SAMPLES = 16
# Their results are random, undefined or of no use in a deployed network.
UNTRIED = re.compile(
    r"^(_|sparse|jiterator|masked\.|signal|special|torch\.)|empty|rand|dropout|rrelu|fractional|as_strided|resize"
    r"|^(normal|log_normal|uniform|bernoulli|multinomial|exponential|geometric|cauchy|item|to_sparse|hash_tensor)$"
    r"|^(c?half|cfloat|cdouble|bfloat16)$|loss|backward|lowrank|gumbel"
)
VALUES = {
    "its sample": lambda x: x,
    "large values": lambda x: 20 * x,
    "small values": lambda x: x / 1e4,
    "halves and zeros": lambda x: (x / 2).round() / 2,
    "zeros": torch.zeros_like,
}


class Outcome(Enum):
    """From the best to the worst."""

    RIGHT = "right"
    UNBUILT = "converted, but TensorRT-RTX doesn't build it"
    REFUSED = "refused"
    WRONG = "wrong"


class Sample(torch.nn.Module):
    """A call of an operator, whose float32 tensors are the model's inputs."""

    def __init__(self, operator, sample):
        super().__init__()
        self.operator = operator
        self.arguments, self.layout = tree_flatten([[sample.input, *sample.args], sample.kwargs])
        self.inputs = [x.detach().contiguous() for x in self.arguments if is_input(x)]

    def forward(self, *inputs):
        remaining = iter(inputs)
        args, kwargs = tree_unflatten([next(remaining) if is_input(x) else x for x in self.arguments], self.layout)
        outputs = tree_leaves(self.operator(*args, **kwargs))
        return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in outputs]

    def outputs_on(self, inputs):
        """PyTorch's own, or None if it rejects the inputs or gives no finite, repeatable result."""
        with suppress(Exception):
            first, second = ([y.numpy() for y in self(*map(torch.clone, inputs))] for _ in range(2))
            if all(
                a.size and np.isfinite(a).all() and np.array_equal(a, b) for a, b in zip(first, second, strict=True)
            ):
                return first
        return None


def is_input(argument):
    return torch.is_tensor(argument) and argument.dtype is torch.float32


def difference(sample, model):
    """On which values the graph differs from PyTorch, if it does."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for kind, changed in VALUES.items():
        inputs = list(map(changed, sample.inputs))
        if (wanted := sample.outputs_on(inputs)) is None:
            continue
        found = session.run(None, {end.name: x.numpy() for end, x in zip(session.get_inputs(), inputs, strict=True)})
        largest = max(np.abs(y.astype(float)).max() for y in [*wanted, *(x.numpy() for x in inputs)])
        for ours, theirs in zip(found, wanted, strict=True):
            # Which of several equal values an index names is free.
            if "zeros" in kind and theirs.dtype == np.int64 and ours.shape == theirs.shape:
                continue
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-3, atol=1e-5 * largest + 1e-6):
                return kind
    return None


def tried(sample, builds):
    """The outcome of one sample, and its cause."""
    try:
        result = halfpixel.to_onnx(sample.eval(), tuple(map(torch.clone, sample.inputs)))
    except halfpixel.HalfpixelError as error:
        return Outcome.REFUSED, str(error)
    try:
        onnx.checker.check_model(result.model, full_check=True)
        if kind := difference(sample, result.model):
            return Outcome.WRONG, f"on {kind}"
        if builds:
            halfpixel.to_tensorrt(result)
    except halfpixel.HalfpixelError as error:
        return Outcome.UNBUILT, str(error)
    except Exception as error:
        return Outcome.WRONG, str(error)
    return Outcome.RIGHT, ""


def surveyed(number):
    """The worst outcome of an operator's samples and its cause, or None if it has none. The first is built too."""
    info, rng = op_db[number], random.Random(0)
    torch.manual_seed(0)
    samples = [
        Sample(info.op, sample)
        for sample in info.sample_inputs("cpu", torch.float32)
        if not sample.kwargs.get("dropout_p")
    ]
    samples = [each for each in samples if each.inputs and each.inputs[0].ndim and all(map(torch.numel, each.inputs))]
    rng.shuffle(samples)
    samples = list(islice((each for each in samples if each.outputs_on(each.inputs)), SAMPLES))
    results = [tried(sample, builds=sample is samples[0]) for sample in samples]
    return max(results, key=lambda result: list(Outcome).index(result[0]), default=None)


def name_of(info):
    return info.name.removeprefix("nn.functional.") + (f".{info.variant_test_name}" if info.variant_test_name else "")


def rewrites_table():
    yield "| operator | why | becomes | cost |\n|---|---|---|---|"
    for rule in RULES:
        yield f"| {', '.join(rule.operators)} | {rule.reason.format(rule.operators[0])} | {rule.form} | {rule.cost} |"


def page(names_by_outcome):
    count = sum(map(len, names_by_outcome.values()))
    right = len(names_by_outcome[Outcome.RIGHT])
    lines = [PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK, "", "## The rewrites", "", *rewrites_table()]
    lines += ["", "## PyTorch's operators", ""]
    lines.append(
        f"Of {count} operators in the tests of PyTorch {torch.__version__.partition('+')[0]}, {right} convert, match\n"
        f"and build. Each is converted on up to {SAMPLES} of its samples, and run on large and small values, halves\n"
        "and zeros too. One sample is built with TensorRT-RTX. An operator is listed if any sample is."
    )
    for outcome in list(Outcome)[1:]:
        names = ", ".join(f"`{name}`" for name in sorted(names_by_outcome[outcome])) or "none"
        lines += ["", f"**{outcome.value[0].upper()}{outcome.value[1:]}:** {names}."]
    return "\n".join(lines) + "\n"


def main(wanted):
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    numbers = {
        name_of(info): number
        for number, info in enumerate(op_db)
        if info.supports_dtype(torch.float32, "cpu") and not UNTRIED.search(info.name)
    }
    numbers = {name: numbers[name] for name in wanted or numbers}
    names_by_outcome = defaultdict(list)
    with ProcessPoolExecutor() as pool:
        for name, result in zip(numbers, pool.map(surveyed, numbers.values()), strict=True):
            if result:
                names_by_outcome[result[0]].append(name)
            if result and result[0] is not Outcome.RIGHT:
                print(f"{name}: {result[0].name.lower()}: {' '.join(result[1].split())[:240]}", flush=True)
    if not wanted:
        PAGE.write_text(page(names_by_outcome), encoding="utf-8")
    return bool(names_by_outcome[Outcome.WRONG])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
