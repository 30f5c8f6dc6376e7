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
_CLUSTER_MARK = re.compile(rb"^//cluster (\d+)$", re.MULTILINE)  # a kernel's wish, which only CUDA can grant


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


def for_cuda(ptx: bytes) -> bytes:
    """CUDA allows more than 48 KB of declared local memory only with the target sm_90a, and from CUDA 13 on."""

    def replacement(register: re.Match[bytes]) -> bytes:
        if int(register[1]) >= len(_IN_CUDA):
            raise DeviceError(f"its PTX reads {register[0].decode()}, which has no meaning under CUDA")
        return _IN_CUDA[int(register[1])]

    if cluster := _CLUSTER_MARK.search(ptx):
        ptx = _GROUP_SIZE.sub(rb"\g<0>.explicitcluster\n.reqnctapercluster %s, 1, 1\n" % cluster[1], ptx)
    return _ENVIRONMENT_REGISTER.sub(replacement, _TARGET.sub(b".target sm_90a", ptx))
