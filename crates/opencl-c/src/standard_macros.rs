//! The names of the macros that the OpenCL C specification has the driver define.

const LIMITS: [&str; 24] = [
    "CHAR_BIT",
    "CHAR_MAX",
    "CHAR_MIN",
    "SCHAR_MAX",
    "SCHAR_MIN",
    "UCHAR_MAX",
    "SHRT_MAX",
    "SHRT_MIN",
    "USHRT_MAX",
    "INT_MAX",
    "INT_MIN",
    "UINT_MAX",
    "LONG_MAX",
    "LONG_MIN",
    "ULONG_MAX",
    "MAXFLOAT",
    "HUGE_VAL",
    "HUGE_VALF",
    "INFINITY",
    "NAN",
    "NULL",
    "FP_ILOGB0",
    "FP_ILOGBNAN",
    "ATOMIC_FLAG_INIT",
];

const FLOAT_PROPERTIES: [&str; 10] =
    ["DIG", "MANT_DIG", "MAX_10_EXP", "MAX_EXP", "MIN_10_EXP", "MIN_EXP", "RADIX", "MAX", "MIN", "EPSILON"];

const MATH_CONSTANTS: [&str; 13] = [
    "E", "LOG2E", "LOG10E", "LN2", "LN10", "PI", "PI_2", "PI_4", "1_PI", "2_PI", "2_SQRTPI", "SQRT2",
    "SQRT1_2",
];

pub(crate) fn is_standard_constant(name: &str) -> bool {
    match name.split_once('_') {
        Some(("FLT" | "DBL" | "HALF", property)) => FLOAT_PROPERTIES.contains(&property),
        Some(("M", constant)) => MATH_CONSTANTS
            .contains(&constant.strip_suffix("_F").or(constant.strip_suffix("_H")).unwrap_or(constant)),
        _ => LIMITS.contains(&name),
    }
}

/// Whether `name` has the form of a driver macro's name. Only a probe can confirm that it is one.
pub(crate) fn may_be_driver_macro(name: &str) -> bool {
    name.contains('_') && !name.contains(char::is_lowercase)
        || ["cl_", "cles_", "__opencl_"].iter().any(|prefix| name.starts_with(prefix))
        || is_standard_constant(name)
}
