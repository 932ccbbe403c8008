//! Formats chunks on several threads and writes them in order.
//!
//! Each thread writes the chunk that it formatted, while that is still in its core's cache. The threads pass the writer
//! to each other in round-robin order.

use std::io::{self, Write};
use std::sync::mpsc;

use crate::Error;

/// More threads would only wait for each other's writes.
const MAX_THREADS: usize = 4;
/// The queue capacity of each thread.
const MAX_QUEUED_CHUNKS: usize = 4;

/// `produce` submits the chunks. Each thread calls `new_formatter` once, for a closure that fills a buffer and returns
/// the number of bytes to write.
pub fn write_in_order<P: Send, F: FnMut(&mut Vec<u8>, P) -> io::Result<usize>, T>(
    mut out: impl Write + Send,
    new_formatter: impl Fn() -> F + Sync,
    produce: impl FnOnce(&mut dyn FnMut(P) -> Result<(), Error>) -> Result<T, Error>,
) -> Result<T, Error> {
    let thread_count = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
    let (mut writer_senders, writer_receivers): (Vec<_>, Vec<_>) =
        (0..thread_count).map(|_| mpsc::channel()).unzip();
    writer_senders[0].send(&mut out).ok();
    writer_senders.rotate_left(1);
    let (produce_result, write_result) = std::thread::scope(|scope| {
        let (mut chunk_senders, mut threads, new_formatter) = (Vec::new(), Vec::new(), &new_formatter);
        for (writer_receiver, writer_sender) in writer_receivers.into_iter().zip(writer_senders) {
            let (chunk_sender, chunk_receiver) = mpsc::sync_channel(MAX_QUEUED_CHUNKS);
            chunk_senders.push(chunk_sender);
            threads.push(scope.spawn(move || {
                let (mut format, mut buffer) = (new_formatter(), Vec::new());
                for chunk in chunk_receiver {
                    let length = format(&mut buffer, chunk)?;
                    // `recv` fails if another thread has failed.
                    let Ok(out) = writer_receiver.recv() else { break };
                    Write::write_all(out, &buffer[..length])?;
                    writer_sender.send(out).ok();
                }
                Ok(())
            }));
        }
        let mut round_robin = chunk_senders.iter().cycle();
        let broken_pipe_error = || Error::Output(io::ErrorKind::BrokenPipe.into());
        let produce_result = produce(&mut |chunk| {
            round_robin
                .next()
                .and_then(|chunk_sender| chunk_sender.send(chunk).ok())
                .ok_or_else(broken_pipe_error)
        });
        drop(chunk_senders);
        let thread_results = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        (produce_result, thread_results.fold(Ok(()), io::Result::and))
    });
    write_result.and_then(|()| out.flush()).map_err(Error::Output).and(produce_result)
}
