//! Finds the program's own call behind a call to a driver: a native stack, or a line of Python.
//!
//! Unwinding takes a microsecond, so it is done once per stack, and each thread caches the results.

mod autograd;
mod caller;
mod origin;
mod python;
mod stack_cache;
mod unwind;

use std::cell::RefCell;

use autograd::BackwardSites;
use caller::Caller;
use kernscope_capture::NoticeKind;
use kernscope_capture::link::{Counter, Link, Message};
use kernscope_core::HostSite;
use kernscope_runtime::Scope;
use parking_lot::Mutex;
use python::{Detection, FrameCache, Frames};
use rustc_hash::FxHashMap;
use stack_cache::StackCache;
pub use unwind::walk_stack;

/// Native stacks or Python lines beyond this count get no site, so that memory use stays bounded.
const MAX_SITES: usize = 1 << 16;

#[derive(Default)]
struct ThreadCache {
    /// The address of the `Link` that assigned the cached IDs. It differs in a forked child.
    link_address: usize,
    native_sites: StackCache<u32>,
    callers: StackCache<Caller>,
    python_frames: FrameCache,
    is_autograd_worker: bool,
    has_backward_site: bool,
}

thread_local!(static CACHE: RefCell<ThreadCache> = RefCell::default());

/// Calls `query` with the calling thread's cache and a stack pointer below all of the program's frames.
#[inline(always)]
fn query_thread_cache<T>(link: &Link, query: impl Fn(&mut ThreadCache, usize) -> T) -> T {
    let marker = 0u8;
    let stack_pointer = std::hint::black_box(&raw const marker).addr();
    let link_address = std::ptr::from_ref(link).addr();
    let run_query = |cache: &RefCell<ThreadCache>| {
        let mut cache = cache.try_borrow_mut().ok()?;
        if cache.link_address != link_address {
            *cache = ThreadCache {
                link_address,
                is_autograd_worker: autograd::is_worker_thread(),
                ..ThreadCache::default()
            };
        }
        Some(query(&mut cache, stack_pointer))
    };
    // Exit handlers run after thread-local storage is destroyed.
    CACHE
        .try_with(run_query)
        .ok()
        .flatten()
        .unwrap_or_else(|| query(&mut ThreadCache::default(), stack_pointer))
}

impl ThreadCache {
    #[inline]
    fn get_caller(&mut self, stack_pointer: usize) -> Caller {
        self.callers.find_value(stack_pointer).unwrap_or_else(|| self.insert_caller(stack_pointer))
    }

    #[cold]
    fn insert_caller(&mut self, stack_pointer: usize) -> Caller {
        let frames = unwind::collect_return_addresses(stack_pointer);
        let (caller, frame_count) = caller::classify_caller(&frames);
        self.callers.insert_value(stack_pointer, &frames[..frame_count], caller);
        caller
    }
}

#[inline]
fn get_python_frames() -> Option<Frames<'static>> {
    let Detection::Supported(interpreter) = &*python::DETECTION else { return None };
    // SAFETY: this module uses the frames only during the driver call in which it gets them.
    unsafe { interpreter.get_frames() }
}

/// Whether a framework or a vendor's library made the current driver call.
#[inline(never)]
pub fn is_call_from_framework(link: &Link) -> bool {
    query_thread_cache(link, |cache, stack_pointer| {
        let caller = cache.get_caller(stack_pointer);
        // Numba has no native frame of its own.
        caller.is_framework
            || caller.is_foreign_function
                && get_python_frames()
                    .is_some_and(|frames| cache.python_frames.is_innermost_in_framework(frames))
    })
}

fn record_limit_notice(scope: &Scope) {
    let message =
        format!("A process called the driver from over {MAX_SITES} host sites. The rest are not named.");
    scope.recorder().record_notice(NoticeKind::Inexact, message);
}

#[derive(Default)]
pub struct HostSiteTable {
    native_sites: Mutex<FxHashMap<Vec<usize>, u32>>,
    python_sites: Mutex<FxHashMap<HostSite, u32>>,
    backward_sites: BackwardSites,
}

impl HostSiteTable {
    #[inline(never)]
    pub fn get_current_site(&self, scope: &Scope, link: &Link) -> u32 {
        query_thread_cache(link, |cache, stack_pointer| {
            let frames = get_python_frames();
            if cache.has_backward_site && !frames.clone().is_some_and(autograd::is_in_engine_call) {
                cache.has_backward_site = false;
                self.backward_sites.set_thread_site(None);
            }

            let caller_site =
                cache.is_autograd_worker.then(|| self.backward_sites.get_common_site()).flatten();
            let intern_site = |site| self.intern_python_site(scope, site);
            if (frames.is_some() || caller_site.is_some())
                && !cache.get_caller(stack_pointer).has_native_line
                && let Some(id) = frames.map_or(caller_site, |frames| {
                    cache.python_frames.find_user_site(frames, caller_site, intern_site)
                })
            {
                return id;
            }

            let sites = &mut cache.native_sites;
            sites
                .find_value(stack_pointer)
                .unwrap_or_else(|| self.insert_native_site(scope, link, sites, stack_pointer))
        })
    }

    /// Returns the site of the first instruction of the function at `address`.
    pub fn get_function_site(&self, scope: &Scope, link: &Link, address: usize) -> u32 {
        // The supervisor resolves the byte before a return address.
        self.intern_stack(scope, link, vec![address + 1])
    }

    /// Gives the current site to PyTorch's autograd workers, if the thread is starting a backward pass.
    #[inline(never)]
    pub fn detect_backward_call(&self, scope: &Scope, link: &Link) {
        let Some(frames) = get_python_frames().filter(|frames| autograd::is_in_engine_call(frames.clone()))
        else {
            return;
        };
        query_thread_cache(link, |cache, _| {
            // A worker starts a nested pass for a checkpoint, which belongs to the outer call.
            if !cache.is_autograd_worker {
                let intern_site = |site| self.intern_python_site(scope, site);
                let site = cache.python_frames.find_user_site(frames.clone(), None, intern_site);
                self.backward_sites.set_thread_site(site);
                cache.has_backward_site = true;
            }
        })
    }

    #[cold]
    fn insert_native_site(
        &self,
        scope: &Scope,
        link: &Link,
        cache: &mut StackCache<u32>,
        stack_pointer: usize,
    ) -> u32 {
        if let Detection::Unsupported { version } = &*python::DETECTION {
            let message =
                format!("The frames of Python {version} cannot be read, so host sites are native calls.");
            scope.recorder().record_notice(NoticeKind::Inexact, message);
        }

        let frames = unwind::collect_return_addresses(stack_pointer);
        let id = self.intern_stack(scope, link, frames.iter().map(|frame| frame.address).collect());
        cache.insert_value(stack_pointer, &frames, id);
        id
    }

    fn intern_stack(&self, scope: &Scope, link: &Link, addresses: Vec<usize>) -> u32 {
        if let Some(&id) = self.native_sites.lock().get(&addresses) {
            return id;
        }

        let modules = unwind::ModuleList::load();
        let frames = addresses.iter().filter_map(|&address| modules.resolve_frame(address)).collect();
        let mut sites = self.native_sites.lock();
        if sites.len() >= MAX_SITES {
            record_limit_notice(scope);
            return 0;
        }
        let id = link.counters().allocate_id(Counter::HostSite) as u32;
        link.send(&Message::Stack { id, frames });
        *sites.entry(addresses).or_insert(id)
    }

    fn intern_python_site(&self, scope: &Scope, site: HostSite) -> u32 {
        let mut sites = self.python_sites.lock();
        if sites.len() >= MAX_SITES && !sites.contains_key(&site) {
            record_limit_notice(scope);
            return 0;
        }
        *sites.entry(site).or_insert_with_key(|site| scope.recorder().intern_host_site(site.clone()))
    }
}
