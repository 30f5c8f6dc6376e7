"""What goes wrong on the device's side."""


class DeviceError(RuntimeError):
    """There is no usable OpenCL device, or it failed or ran out of memory."""


class BuildError(DeviceError):
    """The driver's compiler refused a program."""


class LaunchError(DeviceError):
    """The driver refused to start a kernel. That kernel wrote nothing, and the device still works."""

    def __init__(self, message: str, kernel: object = None) -> None:
        super().__init__(message)
        self.kernel = kernel
