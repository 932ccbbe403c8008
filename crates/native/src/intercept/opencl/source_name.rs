//! OpenCL sources have no name, so this module searches for the file that a source was read from.

use std::path::{Path, PathBuf};

use kernscope_runtime::opencl::build::make_source_name;

/// The maximum number of directory entries, or of command-line arguments, to examine.
const MAX_CANDIDATES: usize = 512;

fn list_kernel_files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = std::fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_CANDIDATES)
        .map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cl")))
}

/// Returns the path of a file whose contents equal `text`, or else a name derived from `text`. It searches the
/// command-line arguments, then the `.cl` files in the working directory and in the executable's directory.
pub fn find_name(text: &[u8]) -> String {
    let sibling_files = std::env::current_exe()
        .ok()
        .and_then(|executable| Some(list_kernel_files(executable.parent()?)))
        .into_iter()
        .flatten();
    let mut paths = std::env::args_os()
        .skip(1)
        .take(MAX_CANDIDATES)
        .map(PathBuf::from)
        .chain(list_kernel_files(Path::new(".")))
        .chain(sibling_files);
    let has_same_contents = |path: &PathBuf| {
        path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == text.len() as u64)
            && std::fs::read(path).is_ok_and(|contents| contents == text)
    };
    paths.find(has_same_contents).map_or_else(
        || make_source_name(text),
        |path| path.strip_prefix(".").unwrap_or(&path).display().to_string(),
    )
}
