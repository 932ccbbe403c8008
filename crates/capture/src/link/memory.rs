//! Zeroed memory that a device and another process may share. Pages are allocated on first access.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU32;

use memmap2::{MmapOptions, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};

const PAGE_BYTES: usize = 4096;

pub struct Memory(MmapRaw);

impl Memory {
    /// Memory that is private to this process.
    pub fn new_private(word_count: usize) -> io::Result<Self> {
        Ok(Self(
            MmapOptions::new()
                .len((4 * word_count).next_multiple_of(PAGE_BYTES))
                .no_reserve_swap()
                .map_anon()?
                .into(),
        ))
    }

    /// Memory for a device to write. After a `fork`, copy-on-write could part private pages from the device's.
    pub fn new_for_device(word_count: usize) -> io::Result<Self> {
        Self::new_shared(word_count).map(|(memory, _)| memory)
    }

    /// Shared memory, and the descriptor by which another process can map it. It uses no space in `/dev/shm`.
    pub(crate) fn new_shared(word_count: usize) -> io::Result<(Self, OwnedFd)> {
        let file = File::from(memfd_create("kernscope", MFdFlags::MFD_CLOEXEC)?);
        file.set_len((4 * word_count).next_multiple_of(PAGE_BYTES) as u64)?;
        let descriptor = OwnedFd::from(file);
        Ok((Self::from_descriptor(&descriptor)?, descriptor))
    }

    pub(crate) fn from_descriptor(descriptor: &OwnedFd) -> io::Result<Self> {
        MmapRaw::map_raw(descriptor).map(Self)
    }

    pub fn as_ptr(&self) -> *mut u32 {
        self.0.as_mut_ptr().cast()
    }

    pub fn byte_count(&self) -> usize {
        self.0.len()
    }

    /// The words as atomics, for access while others may write them.
    pub fn as_atomics(&self) -> &[AtomicU32] {
        // SAFETY: the mapping is aligned to a page and lives as long as `self`; atomics allow other writers.
        unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), self.byte_count() / 4) }
    }

    /// # Safety
    /// Nothing else may use the memory while the slice lives: no device, no other process, no other slice.
    #[allow(
        clippy::mut_from_ref,
        reason = "the memory is shared by design, and the caller guarantees exclusive access"
    )]
    pub unsafe fn as_mut_words(&self) -> &mut [u32] {
        // SAFETY: the mapping is aligned and lives as long as `self`, and the caller guarantees exclusive access.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.byte_count() / 4) }
    }
}
