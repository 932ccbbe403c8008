//! What the checks know of OpenCL C's built-in types and functions.

use super::syntax::{NumberKind, Type};
use crate::lexer::Token;

const INTEGER_TYPES: &str = "bool char uchar short ushort int uint long ulong signed unsigned size_t ptrdiff_t intptr_t \
    uintptr_t _Bool cl_mem_fence_flags memory_order memory_scope";
const OPAQUE_TYPES: &str = "void sampler_t event_t queue_t clk_event_t ndrange_t reserve_id_t image1d_t image1d_array_t \
    image1d_buffer_t image2d_t image2d_array_t image2d_depth_t image2d_array_depth_t image3d_t atomic_flag";
/// The functions that can make a NaN or an infinity, each lane from the same lane of the operands.
const LANEWISE_MATH: &str = "acos acosh acospi asin asinh asinpi atanh cos cosh cospi divide exp exp2 exp10 expm1 fdim \
    fma fmod hypot ldexp lgamma lgamma_r log log2 log10 log1p logb mad mix pow pown powr recip remainder remquo rootn \
    rsqrt sin sincos sinh sinpi smoothstep sqrt tan tanpi tgamma degrees";
const GEOMETRIC_MATH: &str = "cross dot distance length normalize";
const OTHER_FLOAT_FUNCTIONS: &str = "atan atan2 cbrt ceil copysign erf erfc fabs floor fmax fmin fract rint round sign step tanh trunc read_imagef";

fn contains_word(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// Whether `tokens` name a scalar integer type of at least 32 bits that is not volatile.
pub(super) fn is_wide_integer_type(tokens: &[Token]) -> bool {
    let words =
        "const private __private constant __constant signed unsigned int uint long ulong size_t ptrdiff_t";
    tokens.iter().all(|token| contains_word(words, token.text))
}

/// Splits `float4` into `float` and 4.
fn split_lane_count(name: &str) -> (&str, i64) {
    let strip = |(suffix, count)| Some((name.strip_suffix(suffix)?, count));
    [("16", 16), ("8", 8), ("4", 4), ("3", 3), ("2", 2)].into_iter().find_map(strip).unwrap_or((name, 1))
}

pub(super) fn find_builtin_type(name: &str) -> Option<Type> {
    let scalar = split_lane_count(name.strip_prefix("atomic_").unwrap_or(name)).0;
    match scalar {
        "float" | "double" | "half" => Some(Type::Number(NumberKind::Float)),
        _ if contains_word(INTEGER_TYPES, scalar) => Some(Type::INTEGER),
        _ => contains_word(OPAQUE_TYPES, name).then_some(Type::Opaque),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MathKind {
    Lanewise,
    Geometric,
}

pub(super) fn find_math_kind(name: &str) -> Option<MathKind> {
    let name =
        ["native_", "half_", "fast_"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let lanewise = contains_word(LANEWISE_MATH, name).then_some(MathKind::Lanewise);
    lanewise.or(contains_word(GEOMETRIC_MATH, name).then_some(MathKind::Geometric))
}

pub(super) fn infer_return_type(name: &str, first_argument: Option<&Type>) -> Type {
    let converted = name.strip_prefix("convert_").or(name.strip_prefix("as_"));
    match (name, first_argument) {
        _ if let Some(target) = converted.and_then(|suffix| find_builtin_type(suffix.split('_').next()?)) => {
            target
        }
        _ if name.starts_with("get_") || contains_word("abs mul24 mad24 mul_hi clz popcount", name) => {
            Type::INTEGER
        }
        _ if find_math_kind(name).is_some() || contains_word(OTHER_FLOAT_FUNCTIONS, name) => {
            Type::Number(NumberKind::Float)
        }
        ("min" | "max" | "clamp" | "select" | "to_global" | "to_local" | "to_private", Some(first)) => {
            first.clone()
        }
        _ => Type::UNKNOWN,
    }
}

/// How a built-in function accesses memory through one argument.
pub(super) struct MemoryAccess {
    pub pointer_index: usize,
    /// The argument that is multiplied by `stride` and added to the pointer.
    pub offset_index: Option<usize>,
    pub stride: i64,
    pub element_count: i64,
    pub is_read: bool,
    pub is_write: bool,
    pub returns_value: bool,
}

pub(super) fn find_memory_access(name: &str, argument_count: usize) -> Option<MemoryAccess> {
    let make_access = |pointer_index, is_read, is_write, returns_value| MemoryAccess {
        pointer_index,
        offset_index: None,
        stride: 1,
        element_count: 1,
        is_read,
        is_write,
        returns_value,
    };
    let (stem, element_count) = split_lane_count(name.split("_rt").next()?);
    let stride = if element_count == 3 && stem.ends_with("a_half") { 4 } else { element_count };
    let make_vector_access = |access: MemoryAccess| MemoryAccess {
        offset_index: Some(access.pointer_index - 1),
        stride,
        element_count,
        ..access
    };
    let access = match stem {
        "vload" | "vload_half" | "vloada_half" => make_vector_access(make_access(1, true, false, true)),
        "vstore" | "vstore_half" | "vstorea_half" => make_vector_access(make_access(2, false, true, false)),
        "fract" | "modf" | "sincos" | "frexp" | "lgamma_r" => make_access(1, false, true, true),
        "remquo" => make_access(2, false, true, true),
        _ => match name.strip_prefix("atomic_").or(name.strip_prefix("atom_"))?.trim_end_matches("_explicit")
        {
            "work_item_fence" => return None,
            "load" => make_access(0, true, false, true),
            "init" | "store" | "flag_clear" => make_access(0, false, true, false),
            "xchg" | "exchange" => make_access(0, false, true, true),
            _ => make_access(0, true, true, true),
        },
    };
    (access.pointer_index < argument_count).then_some(access)
}

/// Whether the function takes pointers, and accesses nothing that a check should guard.
pub(super) fn ignores_pointers(name: &str) -> bool {
    contains_word("printf prefetch wait_group_events to_global to_local to_private get_fence", name)
}

/// For a function that accesses an image or a pipe, returns whether it reads.
pub(super) fn find_handle_access(name: &str) -> Option<bool> {
    let (operation, target) = name.split_once('_')?;
    let is_access =
        contains_word("read write", operation) && (target.starts_with("image") || target == "pipe");
    is_access.then_some(operation == "read")
}

/// Whether the work items of a group or a sub-group must reach a call of the function together.
pub(super) fn is_collective(name: &str) -> bool {
    ["barrier", "work_group", "sub_group", "wait_group_events"].iter().any(|part| name.contains(part))
}
