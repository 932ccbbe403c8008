//! Lets a reader bring a capture up to date while its run is in progress.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};

use crate::link::{Request, socket};

/// A supervisor that was stopped must not block its readers.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// The abstract address at which the supervisor that writes the file at `path` listens. It is derived from the file's
/// identity, so a copy of the file is not live.
pub fn get_live_address(path: &Path) -> io::Result<String> {
    path.metadata().map(|file| format!("kernscope-capture-{:x}-{:x}", file.dev(), file.ino()))
}

/// Has the supervisor write all that it has received, and returns the file's length then. `None` if no supervisor on
/// this machine is writing the file.
pub(crate) fn flush_live_file(path: &Path) -> Option<u64> {
    let address = SocketAddr::from_abstract_name(get_live_address(path).ok()?).ok()?;
    let stream = UnixStream::connect_addr(&address).ok()?;
    // Any user can bind an abstract address.
    (getsockopt(&stream, sockopt::PeerCredentials).ok()?.uid() == path.metadata().ok()?.uid())
        .then_some(())?;

    stream.set_read_timeout(Some(FLUSH_TIMEOUT)).ok()?;
    socket::send(&stream, &Request::Flush, None).ok()?;
    socket::receive(&stream).ok().map(|(length, _)| length)
}
