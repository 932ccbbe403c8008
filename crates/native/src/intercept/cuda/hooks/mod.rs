//! The hooks that replace the driver's functions. Any other function is called directly.
#![allow(non_snake_case, reason = "the names are CUDA's")]

use std::cell::Cell;
use std::ffi::CString;
use std::sync::atomic::AtomicUsize;

use kernscope_core::event::cuda::find_command_code;

use super::call::Call;
use super::stand_in::StandIn;

const UNKNOWN_ERROR: i32 = 999;

pub struct Hook {
    pub name: CString,
    pub address: usize,
    /// Where the hook finds the driver's function.
    pub next: &'static AtomicUsize,
}

impl Hook {
    pub fn new(name: &str, function: *const (), next: &'static AtomicUsize) -> Self {
        Self { name: CString::new(name).expect("an identifier has no NUL"), address: function as usize, next }
    }
}

fn describe_call(symbol: &'static str) -> Call {
    let name = symbol.rsplit_once("_v").map_or(symbol, |(name, _)| name);
    let is_wait = ["Synchronize", "Query", "cuMemcpy", "cuMemFree"].iter().any(|part| name.contains(part));
    Call { name, code: find_command_code(name).unwrap_or(u32::MAX), is_wait, is_per_thread: false }
}

#[inline]
fn restore_status(call: Call, status: i32) -> i32 {
    let core_dump = StandIn::get_if_connected().and_then(|stand_in| stand_in.core_dump.as_ref());
    core_dump.map_or(status, |core_dump| core_dump.restore_status(call, status))
}

/// Runs `hook`, or only `forward` if there is no supervisor or the driver is calling itself.
#[inline]
fn run_hook(call: Call, forward: impl FnOnce() -> i32, hook: impl FnOnce(&'static StandIn) -> i32) -> i32 {
    thread_local!(static IS_IN_HOOK: Cell<bool> = const { Cell::new(false) });
    let Some(stand_in) = StandIn::current().filter(|_| !IS_IN_HOOK.replace(true)) else { return forward() };
    let status = stand_in.catch_panic(call.name, UNKNOWN_ERROR, || hook(stand_in));
    IS_IN_HOOK.set(false);
    status
}

/// Defines hooks, each with a variant for per-thread default streams, and a `list_hooks` function. The three leading
/// identifiers bind, in each body: the stand-in, the [`Call`], and a closure that forwards the call unchanged.
///
/// Each body is one `unsafe` block. It is sound whenever the program's call is valid, because it accesses the program's
/// pointers only as the driver does.
macro_rules! hooks {
    (|$stand_in:ident, $call:ident, $forward:ident| $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {
        pub fn list_hooks() -> Vec<super::Hook> {
            let mut hooks = Vec::new();
            $(
                hooks.push(super::Hook::new(stringify!($name), $name::<0> as *const (), &$name::NEXT[0]));
                for name in [concat!(stringify!($name), "_ptsz"), concat!(stringify!($name), "_ptds")] {
                    hooks.push(super::Hook::new(name, $name::<1> as *const (), &$name::NEXT[1]));
                }
            )*
            hooks
        }
        $(
            mod $name {
                use std::sync::LazyLock;
                use std::sync::atomic::AtomicUsize;

                pub static NEXT: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
                pub static CALL: LazyLock<super::super::Call> =
                    LazyLock::new(|| super::super::describe_call(stringify!($name)));
            }

            #[allow(unused_variables, reason = "each hook uses some of its arguments")]
            unsafe extern "C" fn $name<const VARIANT: usize>($($argument: $type),*) -> i32 {
                // SAFETY: a hook is used only once it has the driver's function, which has the same signature. For the
                // body, see the macro's documentation.
                unsafe {
                    let next = $name::NEXT[VARIANT].load(std::sync::atomic::Ordering::Relaxed);
                    let next = std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> i32>(next);
                    let $call = super::Call { is_per_thread: VARIANT == 1, ..*$name::CALL };
                    let $forward = || super::restore_status($call, next($($argument),*));
                    super::run_hook($call, $forward, |$stand_in| $body)
                }
            }
        )*
    };
}

mod contexts;
mod deprecated_launches;
mod launches;
mod memory;
mod streams;
mod transfers;

pub fn list_hooks() -> impl Iterator<Item = Hook> {
    [
        contexts::list_hooks,
        deprecated_launches::list_hooks,
        launches::list_hooks,
        memory::list_hooks,
        streams::list_hooks,
        transfers::list_hooks,
    ]
    .into_iter()
    .flat_map(|list| list())
}
