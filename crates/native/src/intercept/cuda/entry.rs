//! Loads the real driver, and decides where each of its functions is called.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_capture::NoticeKind;
use kernscope_runtime::cuda::{STAND_IN_TABLE_ID, StandInTable, load_once};
use rustc_hash::FxHashMap;

use super::call::SUCCESS;
use super::hooks::{Hook, list_hooks};
use super::stand_in::StandIn;
use super::{attribution, launch};

const NOT_FOUND: c_int = 500;

struct RealDriver {
    library: usize,
    /// By the address of the function that it replaces, so that every version of a name gets its own.
    hooks: FxHashMap<usize, usize>,
}

static REAL_DRIVER: OnceLock<RealDriver> = OnceLock::new();
static GET_ADDRESS: AtomicUsize = AtomicUsize::new(0);
static GET_ADDRESS_V2: AtomicUsize = AtomicUsize::new(0);
static GET_EXPORT_TABLE: AtomicUsize = AtomicUsize::new(0);

static TABLE: StandInTable = StandInTable {
    get_driver,
    announce_launch: launch::announce_launch,
    register_root: attribution::register_root,
    unregister_root: attribution::unregister_root,
    take_launch: attribution::take_launch,
};

pub fn is_driver_loaded() -> bool {
    REAL_DRIVER.get().is_some()
}

extern "C" fn get_driver() -> *mut c_void {
    REAL_DRIVER.get().map_or(0, |driver| driver.library) as *mut c_void
}

/// The directories that the dynamic loader searches before its cache: the program's own, and `LD_LIBRARY_PATH`. They
/// may differ from the supervisor's, as under a wrapper script that selects a compatibility driver.
fn list_search_directories() -> Vec<PathBuf> {
    /// `Dl_serinfo` starts with its size and its count, and then has a name and flags for each directory.
    const HEADER_WORDS: usize = 2;
    let mut words = vec![0usize; 4];
    // SAFETY: the first request writes the header, and the second at most the size that the header gives. Each name is
    // a C string inside `words`.
    let directories = unsafe {
        let program = libc::dlopen(std::ptr::null(), libc::RTLD_LAZY);
        libc::dlinfo(program, libc::RTLD_DI_SERINFOSIZE, words.as_mut_ptr().cast());
        words.resize(words.len() + words[0].div_ceil(size_of::<usize>()), 0);
        if libc::dlinfo(program, libc::RTLD_DI_SERINFO, words.as_mut_ptr().cast()) != 0 {
            return Vec::new();
        }
        let names = words[HEADER_WORDS..].iter().step_by(2).take(words[1] as u32 as usize);
        Vec::from_iter(
            names.map(|&name| PathBuf::from(OsStr::from_bytes(CStr::from_ptr(name as _).to_bytes()))),
        )
    };
    // The list ends with the default directories, which come after the cache, and does not mark them.
    let is_default = |directory: &Path| {
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let relative = directory.strip_prefix("/usr").or_else(|_| directory.strip_prefix("/"));
        relative
            .is_ok_and(|path| ["lib", "lib64", &multiarch].iter().any(|default| path == Path::new(default)))
    };
    let default_count = directories.iter().rev().take_while(|directory| is_default(directory)).count();
    directories[..directories.len() - default_count].to_vec()
}

impl RealDriver {
    fn load(default_path: &CStr) -> Self {
        let candidates =
            list_search_directories().into_iter().map(|directory| directory.join("libcuda.so.1"));
        let paths =
            candidates.filter_map(|path| CString::new(path.into_os_string().into_encoded_bytes()).ok());
        // SAFETY: the program would have loaded the same library.
        let open = |path: CString| unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) }.addr();
        let library =
            paths.chain([default_path.to_owned()]).map(open).find(|&library| library != 0).unwrap_or(0);

        let own_hooks = [
            Hook::new("cuGetProcAddress", get_address as *const (), &GET_ADDRESS),
            Hook::new("cuGetProcAddress_v2", get_address_v2 as *const (), &GET_ADDRESS_V2),
            Hook::new("cuGetExportTable", get_export_table as *const (), &GET_EXPORT_TABLE),
        ];
        let mut driver = Self { library, hooks: FxHashMap::default() };
        for hook in own_hooks.into_iter().chain(list_hooks()) {
            if let Some(function) = driver.find_function(&hook.name) {
                hook.next.store(function, Relaxed);
                driver.hooks.entry(function).or_insert(hook.address);
            }
        }
        // SAFETY: the call has no arguments. It clears the errors of the lookups, which the program must not see.
        unsafe { libc::dlerror() };
        driver
    }

    fn find_function(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the library is never closed.
        let find = |library| unsafe { libc::dlsym(library as *mut c_void, name.as_ptr()) }.addr();
        Some(self.library).filter(|&library| library != 0).map(find).filter(|&function| function != 0)
    }

    fn find_hook(&self, function: usize) -> usize {
        *self.hooks.get(&function).unwrap_or(&function)
    }
}

/// Returns the address that a stub is to jump to.
///
/// # Safety
/// Both arguments must be C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn kernscope_resolve_cuda(name: *const c_char, driver_path: *const c_char) -> usize {
    extern "C" fn report_missing_function() -> c_int {
        NOT_FOUND
    }
    // SAFETY: guaranteed by the caller.
    let (name, driver_path) = unsafe { (CStr::from_ptr(name), CStr::from_ptr(driver_path)) };
    let driver = load_once(&REAL_DRIVER, || RealDriver::load(driver_path));
    driver
        .find_function(name)
        .map_or(report_missing_function as *const () as usize, |function| driver.find_hook(function))
}

/// # Safety
/// `name` must be a C string if `status` is success.
unsafe fn replace_by_hook(status: c_int, name: *const c_char, function: Option<&mut usize>) -> c_int {
    if let Some((function, driver)) = function.zip(REAL_DRIVER.get()).filter(|_| status == SUCCESS) {
        // SAFETY: guaranteed by the caller.
        let name = unsafe { CStr::from_ptr(name) };
        if [c"cuLaunchKernel", c"cuLaunchKernelEx", c"cuGraphLaunch"].contains(&name)
            && *function != 0
            && !driver.hooks.contains_key(function)
            && let Some(stand_in) = StandIn::current()
        {
            let message = format!(
                "the CUDA driver returned an unknown version of {name:?}, so its launches are not recorded"
            );
            stand_in.record_notice(NoticeKind::Uninstrumented, message);
        }
        *function = driver.find_hook(*function);
    }
    status
}

unsafe extern "C" fn get_address(
    name: *const c_char,
    function: *mut usize,
    version: c_int,
    flags: u64,
) -> c_int {
    // SAFETY: the driver's function has this signature, and has written `function` if it succeeds.
    unsafe {
        let next: unsafe extern "C" fn(_, _, _, _) -> _ = std::mem::transmute(GET_ADDRESS.load(Relaxed));
        replace_by_hook(next(name, function, version, flags), name, function.as_mut())
    }
}

unsafe extern "C" fn get_address_v2(
    name: *const c_char,
    function: *mut usize,
    version: c_int,
    flags: u64,
    result: *mut c_int,
) -> c_int {
    // SAFETY: as in `get_address`.
    unsafe {
        let next: unsafe extern "C" fn(_, _, _, _, _) -> _ =
            std::mem::transmute(GET_ADDRESS_V2.load(Relaxed));
        replace_by_hook(next(name, function, version, flags, result), name, function.as_mut())
    }
}

unsafe extern "C" fn get_export_table(table: *mut *const StandInTable, id: *const [u8; 16]) -> c_int {
    // SAFETY: the arguments are valid for the driver's function, which has this signature.
    unsafe {
        if id.as_ref() == Some(&STAND_IN_TABLE_ID) && StandIn::current().is_some() {
            table.write(&raw const TABLE);
            return SUCCESS;
        }
        let next: unsafe extern "C" fn(_, _) -> _ = std::mem::transmute(GET_EXPORT_TABLE.load(Relaxed));
        next(table, id)
    }
}
