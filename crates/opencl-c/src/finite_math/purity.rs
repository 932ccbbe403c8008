//! Decides whether an expression can be evaluated a second time without a side effect.

use std::ops::Range;

use crate::functions::{UnitStructure, is_call};
use crate::lexer::Token;

const PURE_PREFIXES: [&str; 8] =
    ["get_", "convert_", "as_", "native_", "half_", "fast_", "vload", "__builtin_is"];

/// The built-in functions that write through no pointer and synchronize nothing.
const PURE_FUNCTIONS: &str = "sizeof vec_step all any select bitselect signbit isnan isinf isfinite isnormal isordered \
    isunordered isequal isnotequal isgreater isgreaterequal isless islessequal islessgreater abs abs_diff clamp min max \
    mix step smoothstep sign degrees radians dot cross length distance normalize mad mad24 mul24 popcount clz fabs fmin \
    fmax fmod fma fdim floor ceil round rint trunc copysign sqrt rsqrt cbrt hypot exp exp2 exp10 expm1 log log2 log10 \
    log1p logb ilogb ldexp pow pown powr rootn sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh sinpi \
    cospi tanpi erf erfc tgamma lgamma remainder nextafter maxmag minmag nan shuffle shuffle2";

fn is_pure_function(name: &str, structure: &UnitStructure) -> bool {
    (PURE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || PURE_FUNCTIONS.split(' ').any(|function| function == name))
        && !structure.has_function(name)
}

pub(super) fn is_pure(tokens: &[Token], structure: &UnitStructure, mut range: Range<usize>) -> bool {
    range.all(|index| match tokens[index].text {
        "==" | "!=" | "<=" | ">=" => true,
        "++" | "--" | "{" => false,
        name if is_call(tokens, index) => is_pure_function(name, structure),
        text => !text.ends_with('='),
    })
}
