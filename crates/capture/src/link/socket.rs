//! One request and one response on a Unix socket. A response carries a file descriptor.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use kernscope_core::layout::PROTOCOL_VERSION;
use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Sends `value` and shuts down the write half. A closed peer raises no `SIGPIPE`.
pub(crate) fn send(
    stream: &UnixStream,
    value: &impl Serialize,
    descriptor: Option<&OwnedFd>,
) -> io::Result<()> {
    let bytes = postcard::to_vec(&(PROTOCOL_VERSION, value)).map_err(io::Error::other)?;
    let descriptors: Vec<RawFd> = descriptor.iter().map(|descriptor| descriptor.as_raw_fd()).collect();
    let mut sent = 0;
    while sent < bytes.len() {
        let rights = (sent == 0 && descriptor.is_some()).then_some(ControlMessage::ScmRights(&descriptors));
        let rest = [IoSlice::new(&bytes[sent..])];
        match sendmsg::<()>(stream.as_raw_fd(), &rest, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None) {
            Err(Errno::EINTR) => {}
            result => sent += result?,
        }
    }
    stream.shutdown(Shutdown::Write)
}

pub(crate) fn receive<T: DeserializeOwned>(mut stream: &UnixStream) -> io::Result<(T, Option<OwnedFd>)> {
    let (mut bytes, mut control_buffer) = (vec![0], nix::cmsg_space!([RawFd; 1]));
    let descriptor = loop {
        let mut first = [IoSliceMut::new(&mut bytes)];
        let message = match recvmsg::<()>(
            stream.as_raw_fd(),
            &mut first,
            Some(&mut control_buffer),
            MsgFlags::MSG_CMSG_CLOEXEC,
        ) {
            Err(Errno::EINTR) => continue,
            result => result?,
        };
        if message.bytes == 0 {
            return Err(io::Error::other("the peer closed the connection"));
        }
        break message.cmsgs()?.find_map(|control| match control {
            ControlMessageOwned::ScmRights(rights) => {
                // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
                rights.first().map(|&raw| unsafe { OwnedFd::from_raw_fd(raw) })
            }
            _ => None,
        });
    };
    stream.read_to_end(&mut bytes)?;
    let (version, rest): (u32, _) = postcard::take_from_bytes(&bytes).map_err(io::Error::other)?;
    if version != PROTOCOL_VERSION {
        // The peer learns of the mismatch from the reply's version.
        send(stream, &(), None).ok();
        return Err(io::Error::other(format!(
            "the program's Kernscope library and the command have different protocol versions, {} and {}; rebuild the program with the command's `kernscope sdk`, or with its release of the crate",
            version.min(PROTOCOL_VERSION),
            version.max(PROTOCOL_VERSION)
        )));
    }
    Ok((postcard::from_bytes(rest).map_err(io::Error::other)?, descriptor))
}
