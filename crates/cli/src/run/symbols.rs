//! Resolves a stack trace to the program's call site: the innermost frame outside any wrapper library.

use std::path::{Path, PathBuf};

use addr2line::Loader;
use kernscope_capture::link::Frame;
use kernscope_core::{HostSite, LibraryKind};
use rustc_hash::FxHashMap;

const WRAPPER_FILES: [&str; 10] = [
    "/opencl.hpp",
    "/cl2.hpp",
    "/cl.hpp",
    "/boost/compute/",
    "/include/c++/",
    "/opencl3-",
    "/cl3-",
    "/rustc/",
    "/kernscope-runtime-",
    "/crates/runtime/src/opencl/",
];
const WRAPPER_FUNCTIONS: [&str; 16] = [
    "thrust::",
    "cub::",
    "cudarc::",
    "kernscope_runtime::cuda::",
    "cl::",
    "boost::compute::",
    "std::",
    "__gnu_cxx::",
    "core::",
    "alloc::",
    "opencl3::",
    "cl3::",
    "ocl::",
    "ocl_core::",
    "kernscope_runtime::opencl::",
    "kernscope::opencl::",
];

/// Whether `site` is in the CUDA runtime, which nvcc links statically, or in the launch code that nvcc generates.
fn is_in_cuda_runtime(site: &HostSite) -> bool {
    let function = site.function.as_deref().unwrap_or_default();
    match &site.file {
        _ if function.contains("__device_stub_") || function.starts_with("__cuda") => true,
        Some(file) => file.ends_with("/cuda_runtime.h") || file.contains("/include/crt/"),
        None => function.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase)),
    }
}

/// Returns the first of `sites`, which are innermost first, that is the program's own.
fn select_call_site(sites: Vec<HostSite>) -> Option<HostSite> {
    // The runtime's inner frames have no names, so all frames up to its outermost one are skipped.
    let runtime_count = sites.iter().rposition(is_in_cuda_runtime).map_or(0, |index| index + 1);
    // Then comes a host function with the kernel's name, which is mangled into the stub's, unless its call was a jump.
    let stubs = Vec::from_iter(sites[..runtime_count].iter().filter_map(|site| site.function.clone()));
    let is_kernel_function = |site: &HostSite| {
        let path = site.function.as_deref().unwrap_or_default().split('<').next().unwrap_or_default();
        let name = path.rsplit([':', ' ']).next().unwrap_or(path);
        stubs
            .iter()
            .any(|stub| stub.contains("__device_stub_") && stub.contains(&format!("{}{name}", name.len())))
    };
    let skipped_count = runtime_count + usize::from(sites.get(runtime_count).is_some_and(is_kernel_function));
    sites.into_iter().skip(skipped_count).find(|site| !is_wrapper(site))
}

fn is_wrapper(site: &HostSite) -> bool {
    // A C++ template's name may follow its return type, and a Rust method's may be in angle brackets.
    let is_wrapper_function = |function: &str| {
        let head = function.trim_start_matches('<').split(['(', '<']).next().unwrap_or_default();
        let name = if function.starts_with('<') { head } else { head.rsplit(' ').next().unwrap_or(head) };
        WRAPPER_FUNCTIONS.iter().any(|prefix| name.starts_with(prefix))
    };
    site.function.as_deref().is_some_and(is_wrapper_function)
        || site.file.as_ref().is_some_and(|file| WRAPPER_FILES.iter().any(|part| file.contains(part)))
}

/// Removes the parameter list from a demangled C++ `name`.
pub fn strip_parameters(name: &str) -> String {
    let name = name.trim_end_matches(" const");
    let mut depth = 0;
    let opens_parameters = |&(_, c): &(usize, char)| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    };
    let end = name.ends_with(')').then(|| name.char_indices().rev().find(opens_parameters)).flatten();
    name[..end.map_or(name.len(), |(index, _)| index)].to_owned()
}

struct Module {
    loader: Loader,
    /// The address range of each function in the symbol table. `Loader` alone would return the nearest symbol, even in
    /// a stripped file.
    function_ranges: Vec<std::ops::Range<u64>>,
}

impl Module {
    fn open(path: &Path) -> Option<Self> {
        use object::{Object, ObjectSymbol};
        let bytes = object::ReadCache::new(std::fs::File::open(path).ok()?);
        let file = object::File::parse(&bytes).ok()?;
        let symbols = file.symbols().chain(file.dynamic_symbols()).filter(|symbol| symbol.size() > 0);
        let mut function_ranges =
            Vec::from_iter(symbols.map(|symbol| symbol.address()..symbol.address() + symbol.size()));
        function_ranges.sort_unstable_by_key(|range| (range.start, range.end));
        Some(Self { loader: Loader::new(path).ok()?, function_ranges })
    }

    /// Returns the call site at `address`, followed by the call sites that it is inlined into.
    fn resolve_address(&self, address: u64) -> Vec<HostSite> {
        let mut sites = Vec::new();
        let mut frames = self.loader.find_frames(address).ok();
        while let Some(Ok(Some(frame))) = frames.as_mut().map(|frames| frames.next()) {
            sites.push(HostSite {
                function: frame.function.and_then(|name| Some(strip_parameters(&name.demangle().ok()?))),
                file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
                line: frame.location.and_then(|location| location.line),
                module: None,
            });
        }
        sites.resize(sites.len().max(1), HostSite::default());
        if let Some(outermost) = sites.last_mut().filter(|site| site.function.is_none()) {
            let symbol = self.loader.find_symbol(address).filter(|_| {
                let preceding_count =
                    self.function_ranges.partition_point(|function| function.start <= address);
                self.function_ranges[..preceding_count]
                    .last()
                    .is_some_and(|function| function.contains(&address))
            });
            outermost.function =
                symbol.map(|symbol| strip_parameters(&addr2line::demangle_auto(symbol.into(), None)));
        }
        sites
    }
}

fn format_module(path: &Path, offset: Option<u64>) -> String {
    path.display().to_string() + &offset.map(|offset| format!("+{offset:#x}")).unwrap_or_default()
}

pub struct Symbolizer {
    /// `None` for a module that cannot be read.
    modules: FxHashMap<PathBuf, Option<Module>>,
    layers: Vec<PathBuf>,
}

impl Symbolizer {
    /// Frames in `layers` are skipped, like those of the ICD loader.
    pub fn new(layers: Vec<PathBuf>) -> Self {
        Self { modules: FxHashMap::default(), layers }
    }

    fn classify_module(&self, module: &Path) -> Option<LibraryKind> {
        let name = module.file_name().unwrap_or_default();
        let is_layer = self.layers.iter().any(|layer| layer.file_name() == Some(name));
        if is_layer {
            Some(LibraryKind::Dispatch)
        } else {
            LibraryKind::from_file_name(&name.to_string_lossy())
        }
    }

    fn resolve_frame(&mut self, frame: &Frame) -> Vec<HostSite> {
        // A return address points just after its call instruction.
        let address = frame.address.saturating_sub(1);
        let module = self.modules.entry(frame.module.clone()).or_insert_with_key(|path| Module::open(path));
        let mut sites =
            module.as_ref().map_or(vec![HostSite::default()], |module| module.resolve_address(address));
        for site in &mut sites {
            site.module = Some(format_module(&frame.module, site.function.is_none().then_some(address)));
        }
        sites
    }

    pub fn resolve_call_site(&mut self, frames: &[Frame]) -> HostSite {
        // Opening a module takes time, so only the innermost one with a frame of the program's own is resolved.
        let own_frames =
            Vec::from_iter(frames.iter().filter(|frame| self.classify_module(&frame.module).is_none()));
        let own_site = own_frames.chunk_by(|inner, outer| inner.module == outer.module).find_map(|frames| {
            select_call_site(frames.iter().flat_map(|frame| self.resolve_frame(frame)).collect())
        });
        own_site.unwrap_or_else(|| {
            let caller = frames
                .iter()
                .find(|frame| self.classify_module(&frame.module) != Some(LibraryKind::Dispatch));
            let module =
                caller.map(|frame| format_module(&frame.module, Some(frame.address.saturating_sub(1))));
            HostSite { module, ..HostSite::default() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stacks are those of nvcc's launch code, with and without optimization.
    #[test]
    fn launch_site_is_past_the_runtime_and_the_kernels_host_function() {
        let runtime = [(None, None), (Some("__cudaLaunchKernel"), None)];
        let stub = (Some("__device_stub__Z8bin_rowsPii"), Some("/tmp/tmpxft.stub.c"));
        let caller = (Some("rows"), Some("/src/bin.cu"));
        for outer_frames in
            [&[stub, (Some("bin_rows"), Some("/src/bin.cu")), caller][..], &[stub, caller], &[caller]]
        {
            let sites = runtime.iter().chain(outer_frames).map(|(function, file)| HostSite {
                function: function.map(String::from),
                file: file.map(String::from),
                ..HostSite::default()
            });
            assert_eq!(select_call_site(sites.collect()).unwrap().function.as_deref(), Some("rows"));
        }
    }
}
