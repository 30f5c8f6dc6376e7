"""Runs a file on the engine that it was made for, with the settings that keep to the file's literal meaning."""

from collections.abc import Sequence
from pathlib import Path

from layouts.dtypes import Array


def run_onnxruntime(path: Path, inputs: Sequence[Array], threads: int) -> tuple[str, list[Array]]:
    """Its optimizer would turn a QDQ file into integer kernels, which saturate on AVX2."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {declared.name: array for declared, array in zip(session.get_inputs(), inputs, strict=True)}
    return f"onnxruntime {onnxruntime.__version__}", session.run(None, feed)


def run_openvino(path: Path, inputs: Sequence[Array], threads: int) -> tuple[str, list[Array]]:
    """In f32 throughout: it would choose bf16 on some processors, and its integer kernels saturate on AVX2."""
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "LP_TRANSFORMS_MODE": False, "INFERENCE_NUM_THREADS": threads}
    results = openvino.Core().compile_model(path, "CPU", settings)(list(inputs))
    return f"OpenVINO {openvino.__version__.partition('-')[0]}", list(results.to_tuple())
