//! Buffered stdout for the commands that read a capture, with a progress indicator on stderr.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use kernscope_capture::Capture;

/// A smaller capture is read before the progress indicator would be visible.
const MIN_PROGRESS_BYTES: u64 = 16 << 20;

pub struct Output {
    /// Not `Stdout`, which is line-buffered and scans every write for the last newline.
    stdout: BufWriter<File>,
    /// A terminal or a pager would interleave the output with the progress indicator, so the indicator stays visible
    /// during output only if stdout is a file.
    is_file: bool,
    progress: ProgressBar,
}

impl Output {
    pub fn new() -> io::Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let is_file = stdout.metadata()?.is_file();
        Ok(Self {
            stdout: BufWriter::with_capacity(1 << 16, stdout),
            is_file,
            progress: ProgressBar::hidden(),
        })
    }

    /// Shows the bytes read from `capture`, if it is large. There is no total, because readers seek in both directions.
    pub fn attach_progress(&self, capture: Capture) -> Capture {
        if !io::stderr().is_terminal() || capture.count_bytes() < MIN_PROGRESS_BYTES {
            return capture;
        }
        let progress = self.progress.clone();
        progress.set_style(
            ProgressStyle::with_template("{spinner} {elapsed}, read {bytes}")
                .expect("the progress template is valid"),
        );
        progress.set_draw_target(ProgressDrawTarget::stderr());
        progress.enable_steady_tick(Duration::from_millis(100));
        capture.on_progress(move |bytes| progress.inc(bytes))
    }

    /// Flushes stdout and clears the progress indicator from stderr.
    pub fn finish(mut self) -> io::Result<()> {
        self.flush()
    }
}

impl Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_file && bytes.len() >= self.stdout.capacity() - self.stdout.buffer().len() {
            self.progress.finish_and_clear();
        }
        self.stdout.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.progress.finish_and_clear();
        self.stdout.flush()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}
