//! The exit status of a process that is not the supervisor's own child.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use kernscope_capture::ExitStatus;

pub struct PidFd(OwnedFd);

impl PidFd {
    pub fn open(pid: u32) -> Option<Self> {
        // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
        unsafe {
            let descriptor = libc::syscall(libc::SYS_pidfd_open, pid, 0);
            (descriptor >= 0).then(|| Self(OwnedFd::from_raw_fd(descriptor as i32)))
        }
    }

    /// `None` until the process has been reaped, and before Linux 6.15.
    pub fn get_exit_status(&self) -> Option<ExitStatus> {
        // SAFETY: the struct has only integers, and the call writes no more than its size.
        unsafe {
            let mut info: libc::pidfd_info = std::mem::zeroed();
            info.mask = libc::PIDFD_INFO_EXIT.into();
            let has_exited = libc::ioctl(self.0.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info) == 0
                && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0;
            has_exited.then(|| ExitStatus::from_wait_status(info.exit_code))
        }
    }
}
