"""How each of JAX's elementwise primitives is spelled in C."""

import math

import numpy as np

C_TYPES = {
    **{"float64": "double", "float32": "float", "int64": "long long", "int32": "int"},
    **{"uint64": "unsigned long long", "uint32": "unsigned", "bool": "flag"},
}
# In a template, {f} is the suffix of single-precision functions and {type} the result's type.
_LIBRARY = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "exp", "exp2", "expm1", "log", "log2", "log1p"),
    *("erf", "erfc", "sqrt", "cbrt", "floor", "ceil", "round", "rint"),
)
# Those for which a processor has no instruction.
CALLED = {*_LIBRARY, "pow", "atan2", "logistic"} - {"sqrt", "floor", "ceil", "rint"}
# Those that maths.h has. The others come from a library, and each library rounds in its own way.
OWN = {"exp", "log", "tanh", "pow", "sin", "cos", "logistic", "round"}
_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}

OPERATIONS = {
    **{name: f"{name}{{f}}({{0}})" for name in _LIBRARY},
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _INFIX.items()},
    "div": "{0} / {1}",
    "fma": "FMA{f}({0}, {1}, {2})",
    "rem": "remainder_of({0}, {1})",
    "pow": "pow{f}({0}, ({type}){1})",
    "atan2": "atan2{f}({0}, {1})",
    "abs": "fabs{f}({0})",
    "rsqrt": "rsqrt{f}({0})",
    "logistic": "1 / (1 + exp{f}(-{0}))",
    "one_minus_square": "(1 - {0}) * (1 + {0})",
    "neg": "-{0}",
    "not": "!{0}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "is_finite": "{0} - {0} == 0",
    # A NaN in either operand is the result, as in JAX.
    "max": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "min": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "shift_right_logical": "{1} < 8 * sizeof({type}) ? {0} >> {1} : 0",
    "bitcast_convert_type": "reinterpret<{type}>({0})",
    "read": "shared[{0}]",
    "select_n": "{0} ? {2} : {1}",
    "convert_element_type": "({type}){0}",
    "to_wide": "to_wide({0})",
    "from_wide": "from_wide({0})",
}

# Where integers need another spelling. A division by zero must not stop the process.
_INTEGER_OPERATIONS = {
    "b": {"convert_element_type": "{0} != 0"},
    "i": {
        "div": "{1} == 0 ? -1 : {1} == -1 ? -{0} : {0} / {1}",
        "rem": "{1} == 0 ? {0} : {1} == -1 ? 0 : {0} % {1}",
        "abs": "{0} < 0 ? -{0} : {0}",
        "not": "~{0}",
    },
    "u": {"div": "{1} == 0 ? ~{1} : {0} / {1}", "rem": "{1} == 0 ? {0} : {0} % {1}", "not": "~{0}"},
}


def spelled(op: str, dtype: np.dtype, *operands: str) -> str:
    """The expression for an operation whose result is of this type."""
    template = _INTEGER_OPERATIONS.get(dtype.kind, OPERATIONS).get(op) or OPERATIONS[op]
    return template.format(*operands, f="f" * (dtype == np.float32), type=C_TYPES[dtype.name])


def literal(value: float, dtype: np.dtype) -> str:
    if dtype.kind != "f":
        return f"(({C_TYPES[dtype.name]}){int(value) % 2**64}ULL)"
    if not math.isfinite(value):
        special = "NOT_A_NUMBER" if math.isnan(value) else "-" * (value < 0) + "ENDLESS"
        return f"(({C_TYPES[dtype.name]}){special})"
    return f"({value!r}{'f' * (dtype == np.float32)})"
