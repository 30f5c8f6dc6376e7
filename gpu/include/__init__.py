"""The headers that kernels share, each beside the host code that fills its macros and structs."""
