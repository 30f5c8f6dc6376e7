"""The CUDA driver, through `cuda-bindings`. It runs the PTX that NVIDIA's OpenCL compiler makes of the same kernels."""
