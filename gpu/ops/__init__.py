"""One module per op, beside its kernels. Each has `VARIANTS`: fastest first, the last one general."""
