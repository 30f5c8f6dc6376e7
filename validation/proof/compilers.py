"""Compiles a program for a GPU that is not here, and reads from the result what it would take of that GPU."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

from gpu.arch import HOPPER
from gpu.drivers.ptx import for_sm_90a, with_dynamic_tile, with_resident

_CLANG = "clang-19"
_OPTIONS = ("-cl-std=CL1.2", "-w", "-cl-fp32-correctly-rounded-divide-sqrt")  # as the OpenCL driver passes them
_ROCM = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "amdgcn/bitcode")
_ROCM_LIBRARIES = (
    *("opencl", "ocml", "ockl", "oclc_abi_version_400", "oclc_correctly_rounded_sqrt_on", "oclc_daz_opt_off"),
    *("oclc_finite_only_off", "oclc_unsafe_math_off"),
)
_LIBCLC = Path("/usr/lib/clc/nvptx64--nvidiacl.bc")
_PTXAS_WHEEL = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
_NVIDIA_BUILTINS = Path(__file__).with_name("nvidia_builtins.h")
_INSTALL = f"on Debian 12, run: apt-get install {_CLANG} libclc-15 rocm-device-libs intel-opencl-icd"


class Job(NamedTuple):
    source: str
    group_size: int
    resident: int  # the work-groups that should share a compute unit; 0 if it does not matter
    folder: Path  # for files


class Compiled(NamedTuple):
    """The figures are the greatest of the program's kernels."""

    assembly: str  # empty where the compiler gives none
    registers: int
    spilled: int  # bytes of a work-item
    local_memory: int


class CompileError(Exception):
    """The compiler refused the program."""


class MissingTool(Exception):
    pass


def for_amd(processor: str, libraries_of: str, lanes: int, job: Job) -> Compiled:
    """ROCm's libraries may be older than the processor, and so are named by a relative's number."""
    wide = "on" if lanes == 64 else "off"
    libraries = (*_ROCM_LIBRARIES, f"oclc_isa_version_{libraries_of}", f"oclc_wavefrontsize64_{wide}")
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={processor}", "-nogpulib"]
    assembly = _clang(job, target, [_ROCM / f"{name}.bc" for name in libraries])
    called = set(re.findall(r"(\w+)@(?:rel32|gotpcrel32)", assembly))
    _require_defined(called.difference(re.findall(r"^(\w+):", assembly, re.MULTILINE)))
    registers, spilled, local = (
        _greatest(rf"\.{field}: +(\d+)", assembly)
        for field in ("vgpr_count", "vgpr_spill_count", "group_segment_fixed_size")
    )
    return Compiled(assembly, registers, 4 * spilled, local)


def for_intel(device: str, job: Job) -> Compiled:
    (source := job.folder / "program.cl").write_text(job.source, encoding="utf-8")
    target = ["-device", device, "--format", "zebin", "-exclude_ir", "-output_no_suffix", "-out_dir", str(job.folder)]
    _run(["ocloc", "compile", "-file", str(source), "-options", " ".join(_OPTIONS), *target])
    binary = next(path for path in job.folder.iterdir() if path.suffix in ("", ".bin")).read_text(encoding="latin-1")
    _require_defined(set(re.findall(r"\0(_Z\d\w+)", binary)))
    kernels = [
        _greatest(r"usage: +spill_fill_space\s+size: +(\d+)", kernel) // _greatest(r"simd_size: +(\d+)", kernel)
        for kernel in binary.split("execution_env:")[1:]
    ]
    registers, local = (_greatest(rf"{field}: +(\d+)", binary) for field in ("grf_count", "slm_size"))
    return Compiled("", registers, max(kernels), local)


def for_nvidia(capability: int, job: Job) -> Compiled:
    """NVIDIA's OpenCL compiler comes only with its driver, so clang makes the PTX, and ptxas the machine code."""
    options = ["--target=nvptx64--nvidiacl", "-march=sm_80", "-include", str(_NVIDIA_BUILTINS)]
    text = _clang(job, options, [_LIBCLC])
    text = re.sub(r"\.version .*\n\.target .*", f".version 8.7\n.target sm_{capability}", text, count=1)
    ptx = re.sub(r"\.entry [^)]*\)\n", rf"\g<0>.reqntid {job.group_size}, 1, 1\n", text).encode()
    is_hopper = capability == HOPPER.ptx
    ptx, dynamic = (
        (for_sm_90a(ptx, job.resident), 0) if is_hopper else with_dynamic_tile(with_resident(ptx, job.resident))
    )
    (file := job.folder / "program.ptx").write_bytes(ptx)
    ptxas = shutil.which("ptxas", path=_PTXAS_WHEEL) or "ptxas"
    log = _run([ptxas, "-v", f"-arch=sm_{capability}{'a' * is_hopper}", str(file), "-o", str(job.folder / "cubin")])
    registers, spilled, local = (
        _greatest(rf"(\d+) {unit}", log) for unit in ("registers", "bytes spill stores", "bytes smem")
    )
    return Compiled(ptx.decode(), registers, spilled, local + dynamic)


def _clang(job: Job, options: list[str], libraries: list[Path]) -> str:
    if missing := next((path for path in libraries if not path.exists()), None):
        raise MissingTool(f"there is no {missing}; {_INSTALL}")
    links = [word for path in libraries for word in ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(path))]
    return _run([_CLANG, "-x", "cl", *_OPTIONS, "-O3", *options, *links, "-S", "-o", "-", "-"], job.source)


def _run(command: list[str], given: str = "") -> str:
    if shutil.which(command[0]) is None:
        advice = "run: pip install nvidia-cuda-nvcc" if command[0] == "ptxas" else _INSTALL
        raise MissingTool(f"{command[0]} is not installed; {advice}")
    done = subprocess.run(command, input=given, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise CompileError((done.stderr + done.stdout).strip()[:1500] or f"exit status {done.returncode}")
    return done.stdout + done.stderr


def _require_defined(unknown: set[str]) -> None:
    """These compilers leave a call of an unknown function to a linker, which would fail only on the device."""
    if unknown:
        raise CompileError(f"it calls what nothing defines: {', '.join(sorted(unknown))}")


def _greatest(pattern: str, text: str) -> int:
    return max(map(int, re.findall(pattern, text)), default=0)
