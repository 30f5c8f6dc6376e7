"""The OpenCL driver, through pyopencl."""
