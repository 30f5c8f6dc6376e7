"""An op, and a problem: an op with the layouts that it reads and writes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.dtypes import dtype_name
from layouts.formats import PLAIN
from opspec.post import PostOp


class Result(NamedTuple):
    """The shape and the default dtype of one output."""

    shape: tuple[int, ...]
    dtype: str


class Interface(NamedTuple):
    """What a graph must know of a function before it has shapes. Any argument that is not named here is numbers."""

    operands: tuple[str, ...]  # the arguments that are tensors
    outputs: int = 1
    host_inputs: tuple[str, ...] = ()  # operands that the function checks or converts while they are arrays


INTERFACES: dict[str, Interface] = {}  # by the function's name. Ops enter by themselves.


@dataclass(frozen=True)
class Op(ABC):
    """An op's parameters. `__post_init__` checks them and stores them as plain hashable values."""

    name: ClassVar[str]
    implementation: ClassVar[str]  # the module in `refimpl.ops` and in `gpu.ops` that computes it; ops may share one
    # As the function's arguments are called. Optional inputs come last; the last name may repeat.
    input_names: ClassVar[tuple[str, ...]] = ("x",)
    output_names: ClassVar[tuple[str, ...]] = ("y",)
    f32_inputs: ClassVar[tuple[str, ...]] = ()  # they enter in f32, so they need not follow the first input's dtype
    host_inputs: ClassVar[tuple[str, ...]] = ()  # see `Interface`
    writes_plain: ClassVar[bool] = False  # its function has no `format`, `padding` or `out`, and graphs keep to that
    # What bounds its time. The variants of a compute-bound op differ by large factors, so graphs plan around them.
    cost_class: ClassVar[Literal["memory", "compute"]] = "memory"

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OP_TYPES[cls.name] = cls
            INTERFACES[cls.name] = Interface(cls.operand_arguments(), len(cls.output_names), cls.host_inputs)

    @classmethod
    def operand_arguments(cls) -> tuple[str, ...]:
        """The function's arguments that are tensors."""
        return cls.input_names

    @classmethod
    def input_name(cls, number: int) -> str:
        return cls.input_names[min(number, len(cls.input_names) - 1)]

    @abstractmethod
    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        """Checks the inputs against the parameters, and describes the outputs."""

    def feature_axis(self, rank: int) -> int | None:
        """The axis of the output that per-feature post-op parameters follow."""
        return min(1, rank - 1) if rank else None

    def _store(self, **checked: Any) -> None:
        vars(self).update(checked)


OP_TYPES: dict[str, type[Op]] = {}  # by name

OpT = TypeVar("OpT", bound=Op, covariant=True)
AnyOp = TypeVar("AnyOp", bound=Op)


@dataclass(frozen=True)
class Problem(Generic[OpT]):
    """Everything about a call but the values of its tensors. Make one with `describe`, which checks it."""

    op: OpT
    inputs: tuple[Layout, ...]
    outputs: tuple[Layout, ...]
    post: tuple[PostOp, ...] = ()

    @property
    def output(self) -> Layout:
        return self.outputs[0]

    @property
    def feature_axis(self) -> int | None:
        return self.op.feature_axis(self.output.rank)

    @property
    def features(self) -> int:
        return 1 if self.feature_axis is None else self.output.shape[self.feature_axis]

    @property
    def post_varies(self) -> bool:
        """Whether any post-op parameter is per feature."""
        return any(values.size != 1 for step in self.post for values in step.parameters)

    def __str__(self) -> str:
        post = "".join(f" + {step.name}" for step in self.post)
        return f"{self.op}{post}: {', '.join(map(str, self.inputs))} -> {', '.join(map(str, self.outputs))}"


def describe(
    op: AnyOp,
    inputs: Sequence[Layout],
    *,
    format: str | None = None,
    dtype: Any = None,
    padding: Any = None,
    post: Any = None,
    out: Layout | None = None,
) -> Problem[AnyOp]:
    """Checks a call and settles the layouts of its outputs."""
    chain = _post_chain(post)
    outputs = []
    for shape, default_dtype in op.results(inputs):
        for step in chain:
            default_dtype = step.result_dtype(default_dtype)
        inherited = inputs[0].format if inputs and inputs[0].rank == len(shape) else PLAIN
        default = out or Layout(shape, default_dtype, inherited)
        if default.shape != tuple(shape):
            raise ArgumentError(f"out has shape {list(default.shape)}; the result needs {list(shape)}")
        layout = Layout(
            shape,
            default.dtype if dtype is None else dtype_name(dtype),
            default.format if format is None else format,
            default.padding if padding is None else padding,
        )
        if out is not None and layout != out:
            raise ArgumentError(f"out is {out}, but format, dtype and padding ask for {layout}; leave them out")
        outputs.append(layout)
    problem = Problem(op, tuple(inputs), tuple(outputs), chain)
    for step in chain:
        for name, values in zip(step.parameter_names, step.parameters, strict=False):
            if values.size not in (1, problem.features):
                raise ArgumentError(
                    f"post: {type(step).__name__}'s {name} has {values.size} values; "
                    f"give 1, or one for each of the {problem.features} features"
                )
    return problem


def _post_chain(post: Any) -> tuple[PostOp, ...]:
    chain = () if post is None else tuple(post) if isinstance(post, (list, tuple)) else (post,)
    for step in chain:
        if not isinstance(step, PostOp):
            raise ArgumentTypeError(f"post must be a list of post-ops such as [Relu()], but holds {step!r}")
    return chain
