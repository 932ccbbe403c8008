//! The server side, in the supervisor.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{MsgFlags, getsockopt, recv, sockopt};
use nix::unistd::geteuid;

use crate::link::ring::RING_WORDS;
use crate::link::{Memory, Request, RingReader, SessionConfig, socket};

/// A client that sends nothing for this long is disconnected, so that it cannot block the others.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Listener {
    socket: UnixListener,
    pub address: String,
}

impl Listener {
    /// Listens on an abstract address, which leaves no file behind however the supervisor exits.
    pub fn bind() -> io::Result<Self> {
        Self::bind_to(format!("kernscope-{:016x}", RandomState::new().hash_one(std::process::id())))
    }

    pub fn bind_to(address: String) -> io::Result<Self> {
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, address })
    }

    /// The next pending connection, or `None` if there is none.
    pub fn accept(&self) -> Option<ClientConnection> {
        loop {
            let (stream, _) = self.socket.accept().ok()?;
            let Ok(peer) = getsockopt(&stream, sockopt::PeerCredentials) else { continue };
            // Any user can connect to an abstract address, so only this user and root are accepted.
            if [geteuid().as_raw(), 0].contains(&peer.uid())
                && stream.set_read_timeout(Some(READ_TIMEOUT)).is_ok()
            {
                // An empty connection is only a liveness probe.
                if recv(stream.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK) != Ok(0) {
                    return Some(ClientConnection { pid: peer.pid() as u32, stream });
                }
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub struct ClientConnection {
    pub pid: u32,
    stream: UnixStream,
}

impl ClientConnection {
    pub fn read_request(&self) -> io::Result<Request> {
        socket::receive(&self.stream).map(|(request, _)| request)
    }

    /// Creates a ring, and the descriptor to pass to [`Self::send_config`].
    pub fn create_ring() -> io::Result<(RingReader, OwnedFd)> {
        Memory::new_shared(RING_WORDS).map(|(memory, descriptor)| (RingReader::new(memory), descriptor))
    }

    pub fn send_config(&self, config: &SessionConfig, ring: &OwnedFd) -> io::Result<()> {
        socket::send(&self.stream, config, Some(ring))
    }

    pub fn send_file_length(&self, length: u64) -> io::Result<()> {
        socket::send(&self.stream, &length, None)
    }

    pub fn send_excerpt(&self, file: io::Result<OwnedFd>) -> io::Result<()> {
        socket::send(&self.stream, &file.as_ref().err().map(ToString::to_string), file.as_ref().ok())
    }

    /// Responds to a channel request with `word_count` words of shared memory.
    pub fn send_channel_memory(&self, word_count: usize) -> io::Result<Memory> {
        let (memory, descriptor) = Memory::new_shared(word_count)?;
        socket::send(&self.stream, &(), Some(&descriptor))?;
        Ok(memory)
    }
}
