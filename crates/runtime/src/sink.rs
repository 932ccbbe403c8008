//! The destination of a scope's capture entries.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use kernscope_capture::link::{Link, Message};
use kernscope_capture::{CaptureEntry, LaunchCounts, Run, Writer};
use kernscope_core::{Readback, Settings};
use parking_lot::Mutex;

use crate::Error;

pub(crate) enum Sink {
    Disabled,
    Supervisor(&'static Link),
    File(Box<Mutex<InProcessCapture>>),
}

/// The supervisor link and the id of the process that opened it. A forked child must open a new link.
static LINK: AtomicPtr<(u32, Link)> = AtomicPtr::new(std::ptr::null_mut());

fn get_process_link() -> Option<&'static Link> {
    // SAFETY: the pointer is null or was leaked from a box, and is never freed.
    unsafe { LINK.load(Acquire).as_ref() }.filter(|(pid, _)| *pid == std::process::id()).map(|(_, link)| link)
}

extern "C" fn disconnect_at_exit() {
    get_process_link().inspect(|link| link.mark_exiting());
}

/// Returns this process's link, and connects on first use. `None` if there is no supervisor.
#[doc(hidden)]
pub fn connect_to_supervisor() -> Option<&'static Link> {
    get_process_link().or_else(|| {
        let warn_unreachable = |error: &io::Error| {
            writeln!(
                io::stderr(),
                "kernscope: cannot reach `kernscope run`, so this process is not recorded: {error}"
            )
            .ok();
        };
        let link = Link::connect().inspect_err(warn_unreachable).ok()??;
        LINK.store(Box::into_raw(Box::new((std::process::id(), link))), Release);
        // SAFETY: the handler is a plain function that uses only the leaked link.
        unsafe { libc::atexit(disconnect_at_exit) };
        get_process_link()
    })
}

impl Sink {
    pub fn open(capture_directory: Option<PathBuf>, settings: &Settings) -> Result<Self, Error> {
        match (connect_to_supervisor(), capture_directory) {
            (Some(link), _) => Ok(Self::Supervisor(link)),
            (None, Some(directory)) => InProcessCapture::create(directory, settings)
                .map(|capture| Self::File(Box::new(Mutex::new(capture)))),
            (None, None) => Ok(Self::Disabled),
        }
    }

    #[inline]
    pub fn write_entry(&self, entry: CaptureEntry) {
        match self {
            Self::Disabled => {}
            Self::Supervisor(link) => drop(link.send(&Message::Entry(entry))),
            Self::File(capture) => capture.lock().write_entry(&entry),
        }
    }
}

/// A capture that the program writes itself, with no supervisor.
pub(crate) struct InProcessCapture {
    directory: PathBuf,
    writer: Writer,
    stream: u32,
    has_warned: bool,
    is_finished: bool,
}

impl InProcessCapture {
    fn create(directory: PathBuf, settings: &Settings) -> Result<Self, Error> {
        let command: Vec<_> =
            std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect();
        let process = CaptureEntry::Process {
            pid: std::process::id(),
            program: command.first().cloned().unwrap_or_default(),
        };
        let run = Run { command, job: None, settings: settings.clone() };
        let mut writer = match Writer::create(&directory, run, Writer::DEFAULT_LIMIT) {
            Ok(writer) => writer,
            Err(cause) => return Err(Error::Capture { folder: directory, cause }),
        };
        let stream = writer.open_stream();
        writer.write_entry(stream, &process);
        Ok(Self { directory, writer, stream, has_warned: false, is_finished: false })
    }

    pub fn write_entry(&mut self, entry: &CaptureEntry) {
        self.writer.write_entry(self.stream, entry);
    }

    pub fn write_readback(&mut self, readback: Readback) {
        for entry in self.writer.write_readback(self.stream, readback) {
            self.write_entry(&entry);
        }
        self.writer.flush();
        self.warn_on_write_error();
    }

    pub fn finish(&mut self, launch_counts: LaunchCounts) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.write_entry(&CaptureEntry::LaunchCounts(launch_counts));
            self.write_entry(&CaptureEntry::ProcessEnded { finished: !std::thread::panicking() });
            self.writer.finish();
            self.warn_on_write_error();
        }
    }

    fn warn_on_write_error(&mut self) {
        if let Some(cause) = self.writer.error().filter(|_| !self.has_warned) {
            writeln!(
                io::stderr(),
                "kernscope: cannot write the capture {}, so it is truncated: {cause}",
                self.directory.display()
            )
            .ok();
            self.has_warned = true;
        }
    }
}
