//! Turns a function that pushes items into an iterator, by running it on a thread.

use std::io;
use std::sync::mpsc;

use crate::Error;

/// `produce` gets a function that submits one item, and runs at most `capacity` items ahead. That function fails once the
/// iterator is dropped. An error or a panic of `produce` is the last item.
pub(super) fn iterate_in_background<T: Send + 'static>(
    capacity: usize,
    produce: impl FnOnce(&dyn Fn(T) -> io::Result<()>) -> Result<(), Error> + Send + 'static,
) -> Result<impl Iterator<Item = Result<T, Error>> + Send, Error> {
    let (sender, receiver) = mpsc::sync_channel(capacity);
    let thread = std::thread::Builder::new()
        .spawn(move || produce(&|item| sender.send(item).map_err(|_| io::ErrorKind::BrokenPipe.into())))
        .map_err(Error::Output)?;

    let last_item = std::iter::once(thread).filter_map(|thread| {
        let panic_error =
            |_| Err(Error::Output(io::Error::other("the thread that reads the capture panicked")));
        thread.join().unwrap_or_else(panic_error).err().map(Err)
    });
    Ok(receiver.into_iter().map(Ok).chain(last_item))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_of_the_producer_is_not_taken_for_the_end() {
        let items = iterate_in_background(1, |submit| submit(7).map(|()| panic!()).map_err(Error::Output));
        assert!(matches!(Vec::from_iter(items.unwrap())[..], [Ok(7), Err(_)]));
    }
}
