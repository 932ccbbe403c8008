//! The C interface for CUDA and HIP programs that nvcc or hipcc has built with `kernscope.h`.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};

use kernscope_capture::NoticeKind;
use kernscope_runtime::Error;
use kernscope_runtime::cuda::{Driver, Gpu, LaunchDimensions, LaunchEvent, LaunchGuard, LaunchSite, Vendor};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::reports::{ChannelBackend, kernscope_channel};
use super::{
    catch_errors, get_scope, kernscope_event_info, kernscope_place, read_c_string, require_argument,
    return_status,
};

/// The `vendor` value for HIP. CUDA is 0.
pub const KERNSCOPE_VENDOR_HIP: c_int = 1;

/// A child that was forked while another thread held a lock must still be able to exit.
const LOCK_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// Writes the address of a translation unit's `ks_module_root` on the current device, and returns the runtime's status.
pub type kernscope_locate = Option<unsafe extern "C" fn(address: *mut *mut c_void) -> c_int>;

struct StartedContext {
    handle: usize,
    gpu: Gpu,
    channel: &'static kernscope_channel,
    /// The units before this index are bound to the channel.
    bound_count: usize,
}

struct UnitRegistry {
    vendor: Vendor,
    /// In load order. The entry of an unloaded unit is `None`.
    locators: Vec<kernscope_locate>,
    contexts: Vec<StartedContext>,
    /// Whether any context was ever started.
    was_started: bool,
    /// Keyed by the addresses of a `KS_LAUNCH`'s kernel name, function and file, and by its line.
    launch_sites: FxHashMap<[usize; 4], LaunchSite>,
    /// The process that registered the units. A forked child cannot use its parent's contexts.
    pid: u32,
}

/// Units that are not yet in `UNITS`. A unit registers with the dynamic loader's lock held, and a thread that holds
/// `UNITS` may be waiting for that lock.
static NEW_UNITS: Mutex<Vec<(Vendor, u32, kernscope_locate)>> = Mutex::new(Vec::new());

static UNITS: Mutex<UnitRegistry> = Mutex::new(UnitRegistry {
    vendor: Vendor::Cuda,
    locators: Vec::new(),
    contexts: Vec::new(),
    was_started: false,
    launch_sites: FxHashMap::with_hasher(FxBuildHasher),
    pid: 0,
});

thread_local!(static LAST_LAUNCH: RefCell<Option<LaunchEvent>> = const { RefCell::new(None) });

fn add_new_units(mut units: MutexGuard<'static, UnitRegistry>) -> MutexGuard<'static, UnitRegistry> {
    let new_units = NEW_UNITS.try_lock_for(LOCK_TIMEOUT).map(|mut new_units| std::mem::take(&mut *new_units));
    for (vendor, pid, locator) in new_units.into_iter().flatten() {
        (units.vendor, units.pid) = (vendor, pid);
        units.locators.push(locator);
    }
    units
}

fn lock_units() -> MutexGuard<'static, UnitRegistry> {
    add_new_units(UNITS.lock())
}

fn try_lock_units() -> Option<MutexGuard<'static, UnitRegistry>> {
    UNITS.try_lock_for(LOCK_TIMEOUT).map(add_new_units)
}

/// Warns that checks did not run, with or without `kernscope run`.
fn warn_unchecked(message: impl Into<String>) {
    get_scope()
        .inspect(|scope| scope.recorder().record_warning(NoticeKind::Uninstrumented, message.into()))
        .ok();
}

/// An exit handler. It runs before the runtime's handler, which was registered when the context was created.
extern "C" fn warn_of_unbound_units() {
    let Some(units) = try_lock_units().filter(|units| units.needs_binding()) else {
        return;
    };
    for context in &units.contexts {
        if context.gpu.is_replaced() {
            warn_unchecked(
                "the GPU was used after a reset with no new KS_START(), so its kernels did not report",
            );
        } else if context.bound_count < units.locators.len() {
            warn_unchecked("GPU code was loaded after the last KS_START(), so its kernels did not report");
        }
    }
}

extern "C" fn warn_if_never_started() {
    let is_unstarted = |units: &UnitRegistry| {
        !units.was_started && units.vendor.find_loaded_library().is_some() && units.needs_binding()
    };
    if UNITS.try_lock().map(add_new_units).is_some_and(|units| is_unstarted(&units)) {
        warn_unchecked(
            "the program has GPU code with kernscope.h, but no channel was started, so its kernels did not report; call KS_START() before the first launch",
        );
    }
}

/// Returns the address of a loaded unit's `ks_module_root` on the current device, or the runtime's error. `UNITS` must
/// be locked.
fn locate_root(locator: &kernscope_locate) -> Option<Result<u64, c_int>> {
    let mut address = std::ptr::null_mut();
    // SAFETY: the unit is loaded, as it unregisters under that lock before it is unloaded.
    let status = unsafe { (*locator)?(&mut address) };
    Some(if status == 0 { Ok(address.addr() as u64) } else { Err(status) })
}

impl UnitRegistry {
    /// Whether a unit's kernels report only once this library has bound it. The stand-in driver binds any other.
    fn needs_binding(&self) -> bool {
        self.pid == std::process::id()
            && !Driver::get_or_load(self.vendor).is_ok_and(|driver| driver.stand_in.is_some())
    }

    /// The index of the calling thread's context, unless that was reset since it was started.
    fn find_context(&mut self, driver: &Driver) -> Option<usize> {
        let handle = driver.get_current_context();
        let index = self.contexts.iter().position(|context| context.handle == handle)?;
        if self.contexts[index].gpu.check_context().is_ok() {
            return Some(index);
        }
        self.contexts.remove(index).gpu.release_after_reset();
        None
    }

    fn start_context(&mut self, driver: &Driver) -> Result<usize, Error> {
        // Any runtime call makes the runtime's context current, and recreates it after a reset.
        driver.run_relaxed(|| self.locators.iter().find_map(locate_root));
        if let Some(index) = self.find_context(driver) {
            return Ok(index);
        }
        let handle = driver.get_current_context();
        if handle == 0 {
            return Err(Error::NoDriver("there is no GPU, or the thread has no context".to_owned()));
        }

        // SAFETY: a runtime's context lives until exit, and a call on one that was reset only fails. The handler is
        // a plain function.
        let gpu = unsafe {
            Gpu::from_raw_context(get_scope()?, self.vendor, handle, std::sync::Arc::new(()))
                .inspect(|_| _ = libc::atexit(warn_of_unbound_units))
        }?;
        gpu.set_trace_delivery(false);
        let channel = Box::leak(Box::new(kernscope_channel::new(ChannelBackend::Gpu(gpu.clone()))));
        self.contexts.push(StartedContext { handle, gpu, channel, bound_count: 0 });
        self.was_started = true;
        Ok(self.contexts.len() - 1)
    }

    fn bind_new_units(&mut self) -> Result<&StartedContext, Error> {
        let driver = Driver::get_or_load(self.vendor)?;
        let index = self.find_context(driver).map_or_else(|| self.start_context(driver), Ok)?;
        let context = &mut self.contexts[index];
        let unbound = &self.locators[std::mem::replace(&mut context.bound_count, self.locators.len())..];
        if unbound.is_empty() {
            return Ok(context);
        }

        for address in
            context.gpu.run_in_context(|| Vec::from_iter(unbound.iter().filter_map(locate_root)))?
        {
            match address {
                // SAFETY: the runtime has just returned `address`, and the channel is never dropped.
                Ok(address) => unsafe { context.gpu.bind_module_root(address, None) }?,
                Err(status) => warn_unchecked(format!(
                    "a translation unit's kernels will not report: the runtime cannot find its code for this GPU (error {status})"
                )),
            }
        }
        Ok(context)
    }

    /// Returns the calling thread's context, after starting it if necessary and binding every unit to it.
    fn get_context(&mut self) -> Result<&StartedContext, Error> {
        self.bind_new_units().inspect_err(|error| warn_unchecked(format!("kernels will not report: {error}")))
    }
}

/// Returns the current GPU's channel, and starts it if necessary. `KS_START()` and `KS_LAUNCH` call this.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_gpu() -> Option<&'static kernscope_channel> {
    catch_errors(|| Ok(lock_units().get_context()?.channel))
}

/// Binds the current GPU's channel to a module built by NVRTC or with `-DKERNSCOPE_MODULE`. `root` is the address that
/// `cuModuleGetGlobal` returns for the module's `ks_module_root`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_gpu_bind(root: u64) -> c_int {
    // SAFETY: the caller guarantees that `root` is valid, and the channel is never dropped.
    return_status(|| unsafe { lock_units().get_context()?.gpu.bind_module_root(root, None) })
}

/// Writes the status of `event`, any `cudaEvent_t` or `hipEvent_t`, to `info`. If `event` is NULL, it writes the
/// stream, status and timestamps of this thread's last `KS_LAUNCH`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_gpu_event_info(
    event: *mut c_void,
    info: *mut kernscope_event_info,
) -> c_int {
    // SAFETY: the caller passes a null or live `event`, and `info` is null or valid for writes.
    return_status(|| unsafe {
        let event_info = match event.addr() {
            0 => LAST_LAUNCH
                .with_borrow(Clone::clone)
                .ok_or_else(|| Error::Invalid("this thread has no previous KS_LAUNCH".to_owned()))?
                .info(),
            event => Driver::get_or_load(lock_units().vendor)?.get_event_info(event),
        };
        require_argument("the info pointer", std::ptr::NonNull::new(info))?.write(event_info?.into());
        Ok(())
    })
}

/// Internal to `kernscope.h`. Registers a loaded translation unit.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_gpu_register_unit(vendor: c_int, locator: kernscope_locate) {
    static EXIT_HANDLER: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handler is a plain function.
    EXIT_HANDLER.call_once(|| _ = unsafe { libc::atexit(warn_if_never_started) });
    let vendor = if vendor == KERNSCOPE_VENDOR_HIP { Vendor::Hip } else { Vendor::Cuda };
    NEW_UNITS.lock().push((vendor, std::process::id(), locator));
}

/// Internal to `kernscope.h`. Unregisters a translation unit before it is unloaded.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_gpu_unregister_unit(locator: kernscope_locate) {
    let get_address = |locator: kernscope_locate| locator.map(|function| function as usize);
    if let Some(mut units) = try_lock_units() {
        let registered =
            units.locators.iter_mut().filter(|entry| get_address(**entry) == get_address(locator));
        registered.for_each(|entry| *entry = None);
        // Another library may be loaded at the addresses of this one's literals.
        units.launch_sites.clear();
    }
}

/// Internal to `kernscope.h`, which calls it before a device reset. Returns whether the device has a channel.
#[unsafe(no_mangle)]
pub extern "C" fn kernscope_gpu_prepare_reset() -> c_int {
    let find_gpu = || -> Result<_, Error> {
        let mut units = lock_units();
        let driver = units.was_started.then(|| Driver::get_or_load(units.vendor)).transpose()?;
        let Some(driver) = driver else { return Ok(None) };
        // The runtime makes its context current only at a thread's first call.
        if driver.get_current_context() == 0 {
            units.locators.iter().find_map(locate_root);
        }
        Ok(units.find_context(driver).map(|index| units.contexts[index].gpu.clone()))
    };
    catch_errors(|| Ok(find_gpu()?.inspect(Gpu::prepare_reset))).flatten().is_some().into()
}

/// Internal to `KS_LAUNCH`. `shape` is the three grid dimensions, then the three block dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_gpu_begin_launch(
    name: *const c_char,
    stream: *mut c_void,
    shape: *const u32,
    location: kernscope_place,
) -> *mut c_void {
    // SAFETY: `KS_LAUNCH` passes literals, six sizes, and the stream that it is about to launch on. The context was
    // just found to be current.
    let guard = catch_errors(|| unsafe {
        let mut units = lock_units();
        let gpu = units.get_context()?.gpu.clone();
        let key = [name.addr(), location.function.addr(), location.file.addr(), location.line as usize];
        let site = *units.launch_sites.entry(key).or_insert_with(|| {
            let name = read_c_string(name).unwrap_or_default();
            // A template's name comes in parentheses if it has a comma.
            let name = name.strip_prefix('(').and_then(|name| name.strip_suffix(')')).unwrap_or(&name);
            LaunchSite {
                kernel: gpu.scope().recorder().intern_kernel_name(name),
                host_site: location.register_host_site(gpu.scope()),
            }
        });
        drop(units);

        let [grid, block] = shape.cast::<[[u32; 3]; 2]>().read();
        gpu.begin_launch(site, stream.addr(), LaunchDimensions { grid, block })
    });
    guard.flatten().map_or(std::ptr::null_mut(), |guard| Box::into_raw(Box::new(guard)).cast())
}

/// Internal to `KS_LAUNCH`. `earlier_status` and `status` are the thread's last error before and after the launch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kernscope_gpu_end_launch(guard: *mut c_void, earlier_status: c_int, status: c_int) {
    // SAFETY: `guard` is null, or was returned to this thread by `kernscope_gpu_begin_launch`.
    let guard = (!guard.is_null()).then(|| unsafe { Box::from_raw(guard.cast::<LaunchGuard>()) });
    let end_launch = |mut guard: Box<LaunchGuard>| {
        if status != 0 && status != earlier_status {
            guard.report_launch_error(status);
            return Ok(None);
        }
        if status != 0 {
            guard.mark_unconfirmed();
        }
        Ok(Some(guard.finish()?.event().clone()))
    };
    let event = guard.and_then(|guard| catch_errors(|| end_launch(guard))).flatten();
    LAST_LAUNCH.try_with(|last_launch| last_launch.replace(event)).ok();
}
