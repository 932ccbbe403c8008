//! The instrumentation macros for Rust.

#[doc(hidden)]
#[macro_export]
macro_rules! ks_describe {
    ($leading:expr $(, $value:expr)*) => {
        const { $crate::host::to_c_str(concat!(file!(), "\n", line!(), "\n", $leading, $("\x1f", stringify!($value),)* "\x1f\0")) }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! ks_send {
    ($kind:ident, $key:expr, $leading:expr $(, $value:expr)*) => {
        $crate::host::report_values(
            $crate::host::SiteKind::$kind,
            $crate::ks_describe!($leading $(, $value)*),
            $key,
            [$($crate::host::ToValue::to_value(&$value)),*],
        )
    };
}

/// `KS_RAISE`: reports an error, as in `ks_raise!(RowOverflow, row, capacity)`.
#[macro_export]
macro_rules! ks_raise {
    ($name:ident $(, $value:expr)* $(,)?) => {{
        $crate::ks_send!(Raise, 0, stringify!($name) $(, $value)*);
    }};
}

/// `KS_RAISE_CODE`: reports an error whose code is known only at run time.
#[macro_export]
macro_rules! ks_raise_code {
    ($code:expr $(, $value:expr)* $(,)?) => {{
        $crate::ks_send!(RaiseCode, i64::from($code) as u64, stringify!($code) $(, $value)*);
    }};
}

/// `KS_RAISE_MAX`: as [`ks_raise!`], and keeps the largest `value`, an integer.
#[macro_export]
macro_rules! ks_raise_max {
    ($name:ident, $first:expr $(, $value:expr)* $(,)?) => {{
        let first = $first;
        $crate::host::report_values(
            $crate::host::SiteKind::RaiseMax,
            $crate::ks_describe!(stringify!($name), $first $(, $value)*),
            u64::try_from(first).unwrap_or(0),
            [$crate::host::ToValue::to_value(&first) $(, $crate::host::ToValue::to_value(&$value))*],
        );
    }};
}

/// `KS_CHECK`: reports an error if the condition is false, and evaluates to the condition.
#[macro_export]
macro_rules! ks_check {
    ($condition:expr $(, $value:expr)* $(,)?) => {{
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            $crate::ks_send!(Check, 0, stringify!($condition) $(, $value)*);
        }
        is_satisfied
    }};
}

/// `KS_ASSERT`: reports an error if the condition is false, unless asserts are disabled.
#[macro_export]
macro_rules! ks_assert {
    ($condition:expr $(, $value:expr)* $(,)?) => {{
        let is_satisfied = !$crate::host::are_asserts_enabled() || $condition;
        if !is_satisfied {
            $crate::ks_send!(Assert, 0, stringify!($condition) $(, $value)*);
        }
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! ks_stage {
    ($kind:ident, $($word:ident).+, $item:expr $(, $value:expr)*) => {{
        let item = $item as u64;
        $crate::host::may_be_selected(item) && $crate::ks_send!($kind, item, concat!(stringify!($($word).+), "\x1f") $(, $value)*)
    }};
}

/// `KS_TRACE`: records the values if the stage and item are selected, as in `ks_trace!(score.bad, read, score)`.
#[macro_export]
macro_rules! ks_trace {
    ($($word:ident).+, $item:expr $(, $value:expr)* $(,)?) => {{
        let _ = $crate::ks_stage!(Trace, $($word).+, $item $(, $value)*);
    }};
}

/// `KS_SHOW`: whether the stage and item are selected.
#[macro_export]
macro_rules! ks_show {
    ($($word:ident).+, $item:expr $(,)?) => {
        $crate::ks_stage!(Show, $($word).+, $item)
    };
}

/// `KS_HAS_ERROR`: whether an earlier phase reported an error that has not been cleared.
#[macro_export]
macro_rules! ks_has_error {
    () => {
        $crate::host::has_error(false)
    };
}

/// `KS_HAS_ERROR_NOW`: whether this phase or an earlier one reported an error that has not been cleared.
#[macro_export]
macro_rules! ks_has_error_now {
    () => {
        $crate::host::has_error(true)
    };
}
