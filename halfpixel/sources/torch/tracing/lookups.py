"""Hash a size that varies, so that a dict, a set or a cache treats it as it would the number."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dis import Instruction
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from halfpixel.sizes.formulas import Formula, Op
from halfpixel.sources import bytecode
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.internals.sym_nodes import is_traced
from halfpixel.sources.torch.isolation.objects import is_lru_cache

_LOOKUPS = ("BINARY_SUBSCR", "BINARY_OP", "CONTAINS_OP", "STORE_SUBSCR")
_LOOKUP_METHODS = {"get", "setdefault", "pop"}
# A cache that has more keys than this is taken to hold what the model would compute, and is not searched.
_FEW_KEYS = 4
# No size is this large.
_UNUSED_HASHES = itertools.count(1 << 50)


def hash_of(size: Formula, frame: FrameType) -> int:
    """The hash for the frame that asks. It is the number's wherever the size could equal a key."""
    statement = bytecode.running_statement(frame)
    names = bytecode.names_in(statement)
    in_sight = _objects_named(names, frame)
    is_call = "CALL" in bytecode.running_instruction(frame).opname
    if is_call and any(map(is_lru_cache, in_sight)):
        # A miss makes the cached function run, and nobody else finds what it stores.
        return next(_UNUSED_HASHES)

    oracle = decisions.current()
    is_lookup = bytecode.running_instruction(frame).opname in _LOOKUPS or (is_call and _LOOKUP_METHODS & set(names))
    is_cache = "setdefault" in names or _stores_items(frame.f_code)
    if not is_lookup or not (is_cache or _sees_container(statement, in_sight, frame)):
        return hash(oracle.decide(size))

    constants = [each.argval for each in statement if each.opname in ("LOAD_CONST", "LOAD_SMALL_INT")]
    keys = {key for key in _numbers_in([*in_sight, *constants]) if size.low <= key <= size.high}
    if is_cache and len(keys) > _FEW_KEYS:
        keys = set()
    for key in sorted(keys):
        if oracle.decide(Op.EQUAL(size, key)):
            return hash(key)
    return hash(id(size))


def _stores_items(code: CodeType) -> bool:
    """Whether a function both tests for a key and stores one, as a cache does."""
    names = {each.opname for each in bytecode.instructions_of(code)}
    return "STORE_SUBSCR" in names and ("CONTAINS_OP" in names or bool({"get", "KeyError"} & set(code.co_names)))


def _objects_named(names: Sequence[str], frame: FrameType) -> list[Any]:
    """What these names may lead to, as variables and as attributes of those."""
    found: list[Any] = []
    for name in names:
        owners = [each for each in found if not (torch.is_tensor(each) or is_traced(each))]
        for scope in (frame.f_locals, frame.f_globals, frame.f_builtins):
            if name in scope:
                found.append(scope[name])
                break
        for owner in owners:
            with suppress(Exception):
                found.append(getattr(owner, name))
    return found


def _sees_container(statement: Sequence[Instruction], in_sight: Sequence[Any], frame: FrameType) -> bool:
    """Whether all keys are in sight, since the statement neither calls nor computes to get its container."""
    for each in in_sight:
        is_method = isinstance(getattr(each, "__self__", None), dict)
        if callable(each) and not (is_method or each is tuple or isinstance(each, torch.nn.Module)):
            return False
    steps = [each.opname for each in statement if each.offset < frame.f_lasti]
    builds = any(step in ("BUILD_MAP", "BUILD_SET") for step in steps)
    return not (builds and "BINARY_OP" in steps) and not {"MAP_ADD", "SET_ADD", "MAKE_FUNCTION"}.intersection(steps)


def _numbers_in(objects: Sequence[Any]) -> Iterator[float]:
    """The numbers among these objects, their items, and their keys."""
    seen, pending = set(), list(objects)
    while pending:
        each = pending.pop()
        if id(each) in seen or is_traced(each):
            continue
        seen.add(id(each))
        if isinstance(each, Mapping):
            pending += [*each, *(value for value in each.values() if isinstance(value, Mapping | set | frozenset))]
        elif isinstance(each, tuple | list | set | frozenset):
            pending += each
        elif isinstance(each, int | float | np.number):
            yield np.asarray(each).item()
