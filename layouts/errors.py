"""The two errors that a bad argument raises."""


class ArgumentError(ValueError):
    """An argument has a value that cannot be used."""


class ArgumentTypeError(TypeError):
    """An argument has a type or dtype that cannot be used."""
