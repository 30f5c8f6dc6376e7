"""Edits of the PTX text that NVIDIA's OpenCL compiler gives as a program's binary."""

import re

from gpu.errors import DeviceError

SM_90A_MARK = b"//sm_90a "  # no build option selects that target, so its instructions stand behind this comment mark

_TARGET = re.compile(rb"^\.target sm_90\b", re.MULTILINE)
_GROUP_SIZE = re.compile(rb"^\.(reqntid|maxntid) .*\n(?!\.(reqntid|maxntid))", re.MULTILINE)
_HEADER_END = re.compile(rb"^\.address_size 64\s*\n", re.MULTILINE)
_LOCAL_ARRAY = re.compile(rb"^[ \t]*(?:\.visible )?(\.shared \.align \d+ \.b8 [\w$]+)\[(\d+)\];", re.MULTILINE)
_LARGEST_STATIC_TILE = 32 * 1024  # which leaves room for a kernel's small arrays
_ENVIRONMENT_REGISTER = re.compile(rb"%envreg(\d+)")
# OpenCL passes the grid's offsets and its size in these registers, which CUDA leaves unset.
_IN_CUDA = (*[b"0"] * 6, b"%nctaid.x", b"%nctaid.y", b"%nctaid.z")
_DEPENDENT_MARK = b"//dependent "  # see dependent_launch.h
_ENTRY_BODY = re.compile(rb"(\.entry\b[^{]*\{)(.*?)(?=\.entry\b|\Z)", re.DOTALL)
_WAIT = b"griddepcontrol.wait;"
# ptxas lifts loads through `restrict` pointers above a wait, but not above an exit. This one is never taken.
_BARRIER_TO_LOADS = b" { .reg .pred p; .reg .b32 r; mov.u32 r, %nsmid; setp.eq.u32 p, r, 0x7fffffff; @p exit; }"
_TRIGGER = b"griddepcontrol.launch_dependents;"
# Behind a larger grid, early work-groups crowd into the few multiprocessors that have room, which costs time.
_TRIGGER_IF_FEW_GROUPS = (
    b" { .reg .pred p; .reg .b32 x, y; mov.u32 x, %nctaid.x; mov.u32 y, %nctaid.y; mul.lo.u32 x, x, y;"
    b" mov.u32 y, %nctaid.z; mul.lo.u32 x, x, y; setp.le.u32 p, x, 32; @p " + _TRIGGER + b" }"
)


def for_sm_90a(ptx: bytes, resident: int | None) -> bytes:
    """Lets the marked instructions in, and limits registers so that `resident` work-groups share a multiprocessor."""
    if not _TARGET.search(ptx):
        raise DeviceError("the binary is not PTX for sm_90")
    if SM_90A_MARK in ptx:
        ptx = with_resident(ptx, resident)
    return _TARGET.sub(b".target sm_90a", ptx).replace(SM_90A_MARK, b"")


def with_resident(ptx: bytes, resident: int | None) -> bytes:
    return _GROUP_SIZE.sub(rb"\g<0>.minnctapersm %d\n" % resident, ptx) if resident else ptx


def with_dynamic_tile(ptx: bytes) -> tuple[bytes, int]:
    """Makes a large local array dynamic: only so does CUDA allow more than 48 KB on every target.

    Also returns the bytes that each launch must ask for.
    """
    tile = next((each for each in _LOCAL_ARRAY.finditer(ptx) if int(each[2]) > _LARGEST_STATIC_TILE), None)
    if tile is None:
        return ptx, 0
    rest = ptx[: tile.start()] + ptx[tile.end() :]
    return _HEADER_END.sub(rb"\g<0>.extern %s[];\n" % tile[1], rest, 1), int(tile[2])


def with_dependent_launch(ptx: bytes) -> bytes:
    """Every kernel waits for those before it: where it has marked the place, or else at its top.

    One that marks no place for the next kernel to start lets it start after that wait, if its own grid is small.
    """

    def waiting(entry: re.Match[bytes]) -> bytes:
        body = entry[2] if _WAIT in entry[2] else b"\n" + _WAIT + entry[2]
        trigger = b"" if _TRIGGER in body else _TRIGGER_IF_FEW_GROUPS
        return entry[1] + body.replace(_WAIT, _WAIT + _BARRIER_TO_LOADS + trigger)

    return _ENTRY_BODY.sub(waiting, ptx).replace(_DEPENDENT_MARK, b"")


def for_cuda(ptx: bytes) -> bytes:
    """CUDA allows more than 48 KB of declared local memory only with the target sm_90a, and from CUDA 13 on."""

    def replacement(register: re.Match[bytes]) -> bytes:
        if int(register[1]) >= len(_IN_CUDA):
            raise DeviceError(f"its PTX reads {register[0].decode()}, which has no meaning under CUDA")
        return _IN_CUDA[int(register[1])]

    return _ENVIRONMENT_REGISTER.sub(replacement, _TARGET.sub(b".target sm_90a", ptx))
