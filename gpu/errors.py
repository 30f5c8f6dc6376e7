"""What goes wrong on the device's side."""


class DeviceError(RuntimeError):
    """There is no usable OpenCL device, or it failed or ran out of memory."""
