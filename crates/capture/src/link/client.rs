//! The client side, in the watched process.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kernscope_core::ChannelLayout;
use serde::de::DeserializeOwned;

use crate::link::ring::{RING_WORDS, Ring};
use crate::link::{ADDRESS_VARIABLE, Counters, Memory, Message, Request, SessionConfig, socket};

pub struct Link {
    address: SocketAddr,
    ring: Ring,
    is_disconnected: AtomicBool,
    pub config: SessionConfig,
}

fn exchange_messages<T: DeserializeOwned>(
    address: &SocketAddr,
    request: &Request,
) -> io::Result<(T, Option<OwnedFd>)> {
    let stream = UnixStream::connect_addr(address)?;
    socket::send(&stream, request, None)?;
    socket::receive(&stream)
}

fn send_request<T: DeserializeOwned>(address: &SocketAddr, request: &Request) -> io::Result<(T, Memory)> {
    let (response, descriptor) = exchange_messages(address, request)?;
    let descriptor = descriptor.ok_or_else(|| io::Error::other("the supervisor sent no memory"))?;
    Ok((response, Memory::from_descriptor(&descriptor)?))
}

impl Link {
    /// Connects to the supervisor. `None` if the process does not run under one.
    pub fn connect() -> io::Result<Option<Self>> {
        std::env::var_os(ADDRESS_VARIABLE).map(|name| Self::connect_to(name.as_encoded_bytes())).transpose()
    }

    /// `name` is a [`crate::link::Listener`]'s address.
    pub fn connect_to(name: &[u8]) -> io::Result<Self> {
        let address = SocketAddr::from_abstract_name(name)?;
        // SAFETY: Linux gives every program the address of 16 random bytes under this key.
        let image_id = unsafe { (libc::getauxval(libc::AT_RANDOM) as *const u128).read_unaligned() };
        let program = std::env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
        let (config, memory) = send_request(&address, &Request::Hello { image_id, program })?;
        Ok(Self { address, ring: Ring(memory), is_disconnected: AtomicBool::new(false), config })
    }

    /// A link that discards messages, for a process whose supervisor is unreachable.
    pub fn new_disconnected(config: SessionConfig) -> io::Result<Self> {
        let (address, ring) = (SocketAddr::from_abstract_name("")?, Ring(Memory::new_private(RING_WORDS)?));
        Ok(Self { address, ring, is_disconnected: AtomicBool::new(true), config })
    }

    pub fn counters(&self) -> &Counters {
        self.ring.counters()
    }

    /// Memory for a channel that the supervisor can read too.
    pub fn open_channel(&self, id: u32, layout: ChannelLayout, is_shared: bool) -> io::Result<Memory> {
        send_request(&self.address, &Request::Channel { id, layout, is_shared }).map(|((), memory)| memory)
    }

    /// Returns once the supervisor has handled the messages of every process.
    pub fn flush_messages(&self) -> io::Result<()> {
        exchange_messages::<u64>(&self.address, &Request::Flush).map(drop)
    }

    /// Ends the watch `id`, and returns the file of its excerpt.
    pub fn finish_watch(&self, id: u64) -> io::Result<OwnedFd> {
        let (error, file) = exchange_messages::<Option<String>>(&self.address, &Request::FinishWatch { id })?;
        file.ok_or_else(|| {
            io::Error::other(error.unwrap_or_else(|| "the process has no free file descriptor".to_owned()))
        })
    }

    /// Returns the ring position after the last message of any of the process's links.
    pub fn get_written_position(&self) -> u64 {
        self.ring.get_written_position()
    }

    /// Sends `message`, and returns the ring position to pass to [`Self::is_handled`].
    #[inline]
    pub fn send(&self, message: &Message) -> u64 {
        if self.is_disconnected.load(Relaxed) {
            0
        } else {
            self.ring.send(message, || self.is_alive()).unwrap_or(0)
        }
    }

    /// Marks the process as exiting normally. It takes no lock, as a signal handler may call `exit`.
    pub fn mark_exiting(&self) {
        self.ring.mark_exiting();
    }

    /// Marks the process as dying of a signal that no kernel raised. It takes no lock, as a signal handler calls it.
    pub fn mark_crashed_in_host_code(&self) {
        self.ring.mark_crashed_in_host_code();
    }

    pub fn is_handled(&self, position: u64) -> bool {
        self.ring.get_handled_position() >= position
    }

    /// Whether the supervisor is running. Prints a warning to stderr the first time that it is not.
    pub fn is_alive(&self) -> bool {
        if self.is_disconnected.load(Relaxed) {
            return false;
        }
        // The socket closes when the supervisor exits, even if it remains a zombie.
        let has_exited = UnixStream::connect_addr(&self.address)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
        if has_exited && !self.is_disconnected.swap(true, Relaxed) {
            writeln!(io::stderr(), "kernscope: the supervisor has exited, so nothing more is recorded").ok();
        }
        !has_exited
    }
}
