"""Seeded models with branches, skip connections, writes in place, hooks, caches, and sizes used as keys.

Set HALFPIXEL_SEEDS to a range such as `0:1000` to try more than the few that every run tries.
"""

import os
import random
import re

import pytest
import torch

import halfpixel
from tests.sources.support import assert_same

pytestmark = pytest.mark.slow
SEEDS = range(*map(int, os.environ.get("HALFPIXEL_SEEDS", "0:30").split(":")))

HEAD = """
import functools, math
import torch
from torch import nn
from torch.nn.functional import adaptive_max_pool2d, interpolate, pad

RAMPS = {}

@functools.lru_cache
def ramp(n):
    return torch.linspace(0, 1, n)

class Drawn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.taken, self.grids = nn.Conv2d(2, 2, 3, padding=1), {}, {}
        self.heads = nn.ModuleDict({"8": nn.Conv2d(2, 2, 1)})
        self.gains = {7: 2.0, 12: -1.0}
        self.conv.register_forward_hook(lambda module, args, y: self.taken.update(y=y))
"""
HOOKS = [
    "self.register_forward_pre_hook(lambda module, args: (args[0] * 2 - 1,))",
    "self.conv.register_forward_pre_hook(lambda module, args: args[0].flip(2) / args[0].shape[3])",
    "self.register_forward_hook(lambda module, args, y: y + args[0].mean())",
]


def drawn_length(rng, depth=2):
    """Python's text for a length that follows from `h` and `w`."""
    if depth == 0:
        return rng.choice(["h", "w"])
    a, b, number = drawn_length(rng, depth - 1), drawn_length(rng, depth - 1), rng.randint(2, 5)
    rounding, factor = rng.choice(["int", "round", "math.ceil", "math.floor"]), rng.choice([0.3, 0.5, 0.7, 1.1, 2.3])
    return rng.choice(
        [
            a,
            f"{rounding}({a} * {factor})",
            f"{rounding}(float({a}) / max({b}, 1) * {number + 4})",
            f"({a} + -{a} % {number})",
            f"({a} // {number} + 1)",
            f"{rng.choice(['min', 'max'])}({a}, {b})",
            f"({a} if {drawn_condition(rng)} else {b})",
        ]
    )


def drawn_condition(rng):
    number = rng.randint(6, 14)
    return rng.choice(
        ["h > w", "h == w", f"h == {number} and w == 9", f"w % {number // 3}", f"h * w < {number * 9}", "len(x) == 1"]
    )


def drawn_expression(rng, may_branch=True):
    rows, columns = (f"max({drawn_length(rng)}, 1)" for _ in range(2))
    mode = rng.choice(["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
    expressions = [
        f"interpolate(x, ({rows}, {columns}), mode={mode!r})",
        f"interpolate(x, scale_factor=({rows} + 0.5) / min(h, w), mode={mode!r})",
        f"x[..., :{rows}, -{columns}:]",
        f"pad(x, (0, {columns} % 4, {rows} // 3, 0))",
        f"adaptive_max_pool2d(x, ({rows}, 3))",
        f"x * ({rows} / w)",
        "x.sin()",
    ]
    if may_branch and rng.random() < 0.4:
        otherwise = rng.choice(["x", drawn_expression(rng, False)])
        return f"{drawn_expression(rng, False)} if {drawn_condition(rng)} else {otherwise}"
    return rng.choice(expressions)


def drawn_statement(rng):
    """Lines that change `x`, `skip` or both. `skip` is an earlier `x`, or the same tensor."""
    return rng.choice(
        [
            *[f"x = {drawn_expression(rng)}"] * 2,
            rng.choice(
                [
                    "x = x + (skip if skip.shape == x.shape else interpolate(skip, (h, w), mode='bilinear'))",
                    "x = x * skip.mean((2, 3), keepdim=True)",
                ]
            ),
            rng.choice(["x[:, :1] = x[:, :1].sigmoid()", "x *= 2", "x[..., h // 2 :, :] += 1", "skip.tanh_()"]),
            rng.choice(["x = self.conv(x).relu_() + self.taken['y']", "self.conv(x); x = x + self.taken['y']"]),
            rng.choice(
                [
                    "x = x + ramp(w)",
                    "x = x + RAMPS.setdefault(w, torch.arange(w) / w)",
                    "if (h, w) not in self.grids: self.grids[h, w] = torch.arange(h * w).view(h, w) / h\n"
                    "x = x + self.grids[h, w]",
                ]
            ),
            rng.choice(
                [
                    "x = x * self.gains.get(h, 1.0)",
                    "x = x.cos() if w in self.gains else x",
                    "x = self.heads[str(h)](x) if str(h) in self.heads else x",
                    "x = getattr(self.heads, f'{w}', torch.neg)(x)",
                ]
            ),
        ]
    )


def drawn_model(seed, folder):
    rng, path = random.Random(seed), folder / f"drawn_{seed}.py"
    body = ["skip = x = x + 1"]
    for _ in range(rng.randint(1, 3)):
        body += ["h, w = x.shape[2:]", *drawn_statement(rng).splitlines()]
    lines = [*rng.sample(HOOKS, rng.randint(0, 1)), "def forward(self, x):", *body, "return x + skip.mean()"]
    path.write_text(HEAD + "".join(" " * (4 if line.startswith("def") else 8) + f"{line}\n" for line in lines))
    names = {"__name__": path.stem}
    exec(compile(path.read_text(), path, "exec"), names)
    torch.manual_seed(seed)
    return names["Drawn"]()


def test_none_is_wrong_and_nine_in_ten_convert(tmp_path):
    refusals = {}
    for seed in SEEDS:
        model = drawn_model(seed, tmp_path)
        try:
            result = halfpixel.to_onnx(model, shapes="f32[1..2,2,6..14,6..14]")
        except halfpixel.HalfpixelError as error:
            refusals[seed] = str(error)
        else:
            print("seed", seed)
            assert_same(model, result)
    assert all(re.search(rf"drawn_{seed}\.py:\d", refusal) for seed, refusal in refusals.items()), refusals
    assert len(refusals) <= len(SEEDS) // 10, refusals
