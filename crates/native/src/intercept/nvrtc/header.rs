//! The file functions that NVRTC calls. To them, every directory has a `kernscope.h` that defines `KERNSCOPE`.
//!
//! Where the file does not exist, its text includes the user's copy, which has their catalog, or else the default
//! header. NVRTC has no `__has_include_next`, so the text searches for an alias that only existing files have.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};

const HEADER_NAME: &str = "kernscope.h";
const ALIAS_NAME: &str = "kernscope.existing.h";
const ENABLING_PREFIX: &str = "#ifndef KERNSCOPE\n#define KERNSCOPE 1\n#endif\n#line 1\n";

/// The header that applies if the include path has none.
pub static DEFAULT_PATH: OnceLock<PathBuf> = OnceLock::new();

/// A path whose file name is the header's or its alias.
enum Header<'a> {
    Existing(PathBuf),
    Forwarding { path: &'a Path, default_path: &'static Path },
}

impl Header<'_> {
    /// # Safety
    /// `path` must be null or NUL-terminated, and outlive the result.
    unsafe fn from_path(path: *const c_char) -> Option<Self> {
        // SAFETY: guaranteed by the caller.
        let bytes = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_bytes())?;
        let path = Path::new(OsStr::from_bytes(bytes));
        if path.ends_with(ALIAS_NAME) {
            return Some(Self::Existing(path.with_file_name(HEADER_NAME)));
        }
        if !path.ends_with(HEADER_NAME) {
            return None;
        }

        let is_missing = path
            .metadata()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory));
        let default_path = DEFAULT_PATH.get()?;
        Some(if is_missing {
            Self::Forwarding { path, default_path }
        } else {
            Self::Existing(path.to_owned())
        })
    }

    fn read_text(&self) -> io::Result<Vec<u8>> {
        match self {
            Self::Existing(path) => std::fs::read(path),
            Self::Forwarding { default_path, .. } => Ok(format!(
                "#if __has_include(\"{ALIAS_NAME}\")\n#include \"{ALIAS_NAME}\"\n#else\n#include \"{}\"\n#endif\n",
                default_path.with_file_name(ALIAS_NAME).display()
            )
            .into_bytes()),
        }
    }

    fn open_stream(&self) -> io::Result<*mut libc::FILE> {
        let text = self.read_text()?;
        let mut file = File::from(memfd_create(HEADER_NAME, MFdFlags::MFD_CLOEXEC)?);
        file.write_all(ENABLING_PREFIX.as_bytes())?;
        file.write_all(&text)?;
        file.rewind()?;

        // SAFETY: the descriptor is open, and the mode is NUL-terminated.
        let stream = unsafe { libc::fdopen(file.as_raw_fd(), c"r".as_ptr()) };
        if stream.is_null() {
            return Err(io::Error::last_os_error());
        }
        // The stream owns the descriptor now.
        _ = file.into_raw_fd();
        Ok(stream)
    }

    fn get_status(&self) -> nix::Result<libc::stat> {
        match self {
            Self::Existing(path) => nix::sys::stat::stat(path),
            Self::Forwarding { path, default_path } => {
                let mut status = nix::sys::stat::stat(*default_path)?;
                // NVRTC identifies a file by its device and inode, and this one is not the default header.
                status.st_dev = 0;
                status.st_ino = crc32fast::hash(path.as_os_str().as_bytes()).into();
                Ok(status)
            }
        }
    }
}

/// # Safety
/// As for `fopen`.
pub unsafe extern "C" fn open_file(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: the arguments are valid for `fopen`, so both are NUL-terminated.
    let header = unsafe {
        match Header::from_path(path) {
            Some(header) if matches!(CStr::from_ptr(mode).to_bytes(), b"r" | b"rb") => header,
            _ => return libc::fopen(path, mode),
        }
    };

    // On a failure the compilation fails too, where the plain file would silently have no instrumentation.
    header.open_stream().unwrap_or_else(|error| {
        Errno::set_raw(error.raw_os_error().unwrap_or(libc::EIO));
        std::ptr::null_mut()
    })
}

/// # Safety
/// As for `stat`.
pub unsafe extern "C" fn get_file_status(path: *const c_char, status: *mut libc::stat) -> c_int {
    // SAFETY: the arguments are valid for `stat`, so `path` is NUL-terminated and `status` is writable.
    unsafe {
        let Some(header) = Header::from_path(path) else { return libc::stat(path, status) };
        match header.get_status() {
            Ok(header_status) => {
                status.write(header_status);
                0
            }
            Err(error) => {
                error.set();
                -1
            }
        }
    }
}

/// `__xstat`, which is what `stat` compiles to before glibc 2.33. x86-64 has only one version of the structure.
///
/// # Safety
/// As for `stat`.
pub unsafe extern "C" fn get_versioned_file_status(
    _version: c_int,
    path: *const c_char,
    status: *mut libc::stat,
) -> c_int {
    // SAFETY: guaranteed by the caller.
    unsafe { get_file_status(path, status) }
}
