"""Matmul and grouped GEMM."""
