"""The back end of `torch.compile(module, backend="samebits")`. It goes through PyTorch's own ONNX exporter."""

try:
    import onnxscript  # noqa: F401
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'the torch.compile back end needs {error.name}; install the extra "torch": pip install "samebits[torch]"'
    ) from None

from samebits.frontends.torch.compiled import compile_graph

__all__ = ["compile_graph"]
