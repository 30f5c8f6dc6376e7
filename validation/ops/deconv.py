"""Deconvolution: the cases and the oracle of convolution, whose kernels it shares."""

from layouts import Layout
from opspec.op import describe
from opspec.ops.deconv import Deconv
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.ops import conv

DEFINITION = conv.DEFINITION
oracle = conv.oracle


def families(dice: Dice) -> list[Family]:
    return conv.families(dice, Deconv)


def huge(dice: Dice) -> list[Case]:
    operands = [Layout((2, 16, 2900, 2901), "i8", "b_fs_yx_fsv16"), Layout((16, 32, 2, 2), "i8")]
    return [
        Case(describe(Deconv(strides=2), operands, dtype="f16"), (Data("repeating", dice.seed()), Data("normal", 1)))
    ]
