"""Read what the model's running code does with a name or a size. It need not have a file, so this reads bytecode."""

import dis
import re
import sys
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType, FrameType

_ENDS_STATEMENT = re.compile(r"POP_TOP|STORE_.*|RETURN_.*|RAISE_VARARGS")
_REPORTING = re.compile(r"print|debug|info|warn(ing)?(_once)?|error|.*_check|(.*_)?assert.*")


@lru_cache(maxsize=1024)
def instructions_of(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _position(frame: FrameType) -> int:
    """Which of its instructions the frame is running."""
    return sum(each.offset <= frame.f_lasti for each in instructions_of(frame.f_code)) - 1


def running_instruction(frame: FrameType) -> dis.Instruction:
    return instructions_of(frame.f_code)[_position(frame)]


def running_statement(frame: FrameType) -> Sequence[dis.Instruction]:
    """The instructions of the statement that is running, with the conditions that lead straight to it."""
    instructions, position = instructions_of(frame.f_code), _position(frame)
    ends = [number for number, each in enumerate(instructions) if _ENDS_STATEMENT.fullmatch(each.opname)]
    first = max((end + 1 for end in ends if end < position), default=0)
    last = min((end for end in ends if end >= position), default=len(instructions))
    return instructions[first : last + 1]


def names_in(instructions: Sequence[dis.Instruction]) -> list[str]:
    """The variables and the attributes that are loaded."""
    names: list[str] = []
    for each in instructions:
        if "LOAD_" in each.opname and each.opname != "LOAD_CONST":
            names += each.argval if isinstance(each.argval, tuple) else [each.argval]
    return [name for name in names if isinstance(name, str)]


def is_writing_message(frame: FrameType) -> bool:
    """Whether the frame's statement raises, prints, logs or asserts, so that its text decides nothing."""
    statement = running_statement(frame)
    if statement[-1].opname == "POP_TOP":
        return any(map(_REPORTING.fullmatch, _callee_names(statement)))
    return statement[-1].opname == "RAISE_VARARGS"


def _callee_names(statement: Sequence[dis.Instruction]) -> list[str]:
    """The names that lead to the function that a statement calls, such as `logger` and `info`."""
    names: list[str] = []
    depth = 0
    for each in statement:
        # The stack is empty again after a condition, and the arguments lie above the function and its owner.
        names = names if depth else []
        depth = max(0, depth + dis.stack_effect(each.opcode, each.arg, jump=False))
        if depth <= 2:
            names += names_in([each])
    return names


def is_loading_callee(frame: FrameType) -> bool:
    """Whether the frame is loading a global in order to call it, as in `int(x)` and unlike `dtype=int`."""
    return frame.f_lasti in _callee_offsets(frame.f_code)


@lru_cache(maxsize=1024)
def _callee_offsets(code: CodeType) -> set[int]:
    instructions = instructions_of(code)
    loads = [position for position, each in enumerate(instructions) if each.opname == "LOAD_GLOBAL"]
    return {instructions[position].offset for position in loads if _is_called(instructions[position:])}


def _is_called(instructions: Sequence[dis.Instruction]) -> bool:
    """Whether the global that the first of these instructions loads is called."""
    if sys.version_info >= (3, 11):
        # It then pushes a null beside the function.
        return dis.stack_effect(instructions[0].opcode, instructions[0].arg) == 2
    depth, resumes_at = 1, 0
    for each in instructions[1:]:
        if each.offset < resumes_at:
            continue
        if each.opname == "JUMP_FORWARD":
            resumes_at = each.argval
        depth += dis.stack_effect(each.opcode, each.arg, jump=False)
        if depth <= 1 and (depth < 1 or "JUMP" not in each.opname):
            return depth == 1 and each.opname.startswith("CALL_FUNCTION")
    return False


def looks_up(frame: FrameType) -> bool:
    """Whether a frame hashes something to find it in a set or a dict, and not to call a cached function."""
    return "CALL" not in running_instruction(frame).opname or "get" in frame.f_code.co_names
