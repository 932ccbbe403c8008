//! A byte ring buffer in shared memory: any thread of one process writes, and the supervisor reads.
//!
//! Its lock and the process's counters live in it too, as the layer and the library may both be loaded.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crate::link::{Memory, Message};
use crate::{LaunchCounts, ObjectKind};

const HEADER_BYTES: usize = 4096;
const DATA_BYTES: usize = 4 << 20;
pub(crate) const RING_WORDS: usize = (HEADER_BYTES + DATA_BYTES) / 4;
const LENGTH_BYTES: usize = 4;

#[derive(Clone, Copy)]
pub enum Counter {
    Launch,
    Table,
    KernelName,
    HostSite,
    Channel,
    Thread,
    CheckedLaunch,
    UncheckedLaunch,
    Snapshot,
    /// The supervisor counts the descendants that have connected.
    Descendant,
    Object(ObjectKind),
}

/// Allocates a process's ids.
#[derive(Default)]
#[repr(C)]
pub struct Counters([AtomicU64; 32]);

impl Counters {
    fn get_atomic(&self, counter: Counter) -> &AtomicU64 {
        &self.0[match counter {
            Counter::Launch => 0,
            Counter::Table => 1,
            Counter::KernelName => 2,
            Counter::HostSite => 3,
            Counter::Channel => 4,
            Counter::Thread => 5,
            Counter::CheckedLaunch => 6,
            Counter::UncheckedLaunch => 7,
            Counter::Object(kind) => 8 + kind as usize,
            Counter::Descendant => 30,
            Counter::Snapshot => 31,
        }]
    }

    #[inline]
    pub fn allocate_id(&self, counter: Counter) -> u64 {
        self.get_atomic(counter).fetch_add(1, Relaxed) + 1
    }

    /// The last id that was allocated.
    pub fn get_count(&self, counter: Counter) -> u64 {
        self.get_atomic(counter).load(Relaxed)
    }

    #[inline]
    pub fn count_launch(&self, is_checked: bool) {
        self.allocate_id(if is_checked { Counter::CheckedLaunch } else { Counter::UncheckedLaunch });
    }

    pub fn get_launch_counts(&self) -> LaunchCounts {
        LaunchCounts {
            checked: self.get_count(Counter::CheckedLaunch),
            unchecked: self.get_count(Counter::UncheckedLaunch),
        }
    }

    /// Releases an unused `number`, unless a later one has been allocated.
    pub fn release_id(&self, counter: Counter, number: u64) {
        self.get_atomic(counter).compare_exchange(number, number - 1, Relaxed, Relaxed).ok();
    }
}

#[repr(C, align(128))]
struct CachePadded<T>(T);

/// Positions count bytes from the start of the run.
#[repr(C)]
struct Header {
    counters: Counters,
    locked: AtomicBool,
    exiting: AtomicBool,
    has_crashed_in_host_code: AtomicBool,
    written: CachePadded<AtomicU64>,
    /// The position up to which the supervisor has processed the messages.
    handled: CachePadded<AtomicU64>,
}

pub(crate) struct Ring(pub Memory);

impl Ring {
    fn header(&self) -> &Header {
        // SAFETY: the memory is aligned to a page and longer than a header, whose atomics start as zeros.
        unsafe { &*self.0.as_ptr().cast() }
    }

    pub fn counters(&self) -> &Counters {
        &self.header().counters
    }

    pub fn mark_exiting(&self) {
        self.header().exiting.store(true, Release);
    }

    pub fn mark_crashed_in_host_code(&self) {
        self.header().has_crashed_in_host_code.store(true, Release);
    }

    pub fn get_written_position(&self) -> u64 {
        self.header().written.0.load(Acquire)
    }

    pub fn get_handled_position(&self) -> u64 {
        self.header().handled.0.load(Acquire)
    }

    /// The address of `position`, and how many of `length` bytes follow it before the ring wraps.
    fn get_span(&self, position: u64, length: usize) -> (*mut u8, usize) {
        let offset = position as usize % DATA_BYTES;
        (self.0.as_ptr().cast::<u8>().wrapping_add(HEADER_BYTES + offset), length.min(DATA_BYTES - offset))
    }

    /// Sends `message`, waiting for free space while `is_reader_alive` returns true. Returns the position after it.
    pub fn send(&self, message: &Message, is_reader_alive: impl Fn() -> bool) -> Option<u64> {
        let mut stack_buffer = [0; 192];
        let mut heap_buffer;
        let frame =
            match postcard::to_slice(message, &mut stack_buffer[LENGTH_BYTES..]).map(|body| body.len()) {
                Ok(length) => &mut stack_buffer[..LENGTH_BYTES + length],
                Err(_) => {
                    heap_buffer = vec![0; LENGTH_BYTES];
                    postcard::to_extend(message, &mut heap_buffer).ok()?;
                    &mut heap_buffer[..]
                }
            };
        let length = (frame.len() - LENGTH_BYTES) as u32;
        frame[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());

        let header = self.header();
        while header.locked.swap(true, Acquire) {
            std::thread::yield_now();
        }
        let end = self.write(frame, is_reader_alive);
        header.locked.store(false, Release);
        end
    }

    fn write(&self, mut bytes: &[u8], is_reader_alive: impl Fn() -> bool) -> Option<u64> {
        let written = &self.header().written.0;
        let mut position = written.load(Relaxed);
        while !bytes.is_empty() {
            let free_bytes =
                DATA_BYTES.saturating_sub(position.wrapping_sub(self.get_handled_position()) as usize);
            if free_bytes == 0 {
                is_reader_alive().then(|| std::thread::sleep(Duration::from_micros(200)))?;
            }
            let (pointer, length) = self.get_span(position, bytes.len().min(free_bytes));
            // SAFETY: the span is inside the mapping, the reader is done with it, and the lock is held.
            unsafe { pointer.copy_from_nonoverlapping(bytes.as_ptr(), length) };
            bytes = &bytes[length..];
            position += length as u64;
            written.store(position, Release);
        }
        Some(position)
    }
}

pub struct RingReader {
    ring: Ring,
    position: u64,
    /// Bytes taken from the ring that are not yet a whole message.
    partial: Vec<u8>,
    /// Whether a message failed to decode, for example because the program overwrote the ring.
    pub is_corrupt: bool,
}

impl RingReader {
    pub(crate) fn new(memory: Memory) -> Self {
        Self { ring: Ring(memory), position: 0, partial: Vec::new(), is_corrupt: false }
    }

    pub fn counters(&self) -> &Counters {
        self.ring.counters()
    }

    /// Whether the process has reached its exit handlers.
    pub fn is_exiting(&self) -> bool {
        self.ring.header().exiting.load(Acquire)
    }

    pub fn has_crashed_in_host_code(&self) -> bool {
        self.ring.header().has_crashed_in_host_code.load(Acquire)
    }

    /// Calls `callback` with each received message, and returns whether any data was read.
    pub fn drain(&mut self, mut callback: impl FnMut(Message<'static>)) -> bool {
        let header = self.ring.header();
        let mut pending_bytes = header.written.0.load(Acquire).wrapping_sub(self.position) as usize;
        if pending_bytes == 0 || pending_bytes > DATA_BYTES {
            self.is_corrupt |= pending_bytes > 0;
            return false;
        }
        while pending_bytes > 0 {
            let (pointer, length) = self.ring.get_span(self.position, pending_bytes);
            // SAFETY: the span is inside the mapping, and the writer does not modify it until it is handled.
            self.partial.extend_from_slice(unsafe { std::slice::from_raw_parts(pointer, length) });
            self.position += length as u64;
            pending_bytes -= length;
        }
        let mut rest = &self.partial[..];
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((body, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
        {
            match postcard::from_bytes(body) {
                Ok(message) => callback(message),
                Err(_) => self.is_corrupt = true,
            }
            rest = after;
        }
        self.partial.drain(..self.partial.len() - rest.len());
        header.handled.0.store(self.position, Release);
        true
    }
}
