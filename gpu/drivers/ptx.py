"""Edits of the PTX text that NVIDIA's OpenCL compiler gives as a program's binary."""

import re

from gpu.errors import DeviceError

SM_90A_MARK = b"//sm_90a "  # no build option selects that target, so its instructions stand behind this comment mark

_TARGET = re.compile(rb"^\.target sm_90\b", re.MULTILINE)
_GROUP_SIZE = re.compile(rb"^\.(reqntid|maxntid) .*\n(?!\.(reqntid|maxntid))", re.MULTILINE)
_ENVIRONMENT_REGISTER = re.compile(rb"%envreg(\d+)")
# OpenCL passes the grid's offsets and its size in these registers, which CUDA leaves unset.
_IN_CUDA = (*[b"0"] * 6, b"%nctaid.x", b"%nctaid.y", b"%nctaid.z")


def for_sm_90a(ptx: bytes, resident: int | None) -> bytes:
    """Lets the marked instructions in, and limits registers so that `resident` work-groups share a multiprocessor."""
    if not _TARGET.search(ptx):
        raise DeviceError("the binary is not PTX for sm_90")
    if resident and SM_90A_MARK in ptx:
        ptx = _GROUP_SIZE.sub(rb"\g<0>.minnctapersm %d\n" % resident, ptx)
    return _TARGET.sub(b".target sm_90a", ptx).replace(SM_90A_MARK, b"")


def for_cuda(ptx: bytes) -> bytes:
    """CUDA allows more than 48 KB of declared local memory only with the target sm_90a, and from CUDA 13 on."""

    def replacement(register: re.Match[bytes]) -> bytes:
        if int(register[1]) >= len(_IN_CUDA):
            raise DeviceError(f"its PTX reads {register[0].decode()}, which has no meaning under CUDA")
        return _IN_CUDA[int(register[1])]

    return _ENVIRONMENT_REGISTER.sub(replacement, _TARGET.sub(b".target sm_90a", ptx))
