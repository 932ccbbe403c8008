//! The link between a process and its supervisor, with both ends in one process.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::thread;

use kernscope_capture::CaptureEntry;
use kernscope_capture::link::{
    ClientConnection, Link, Listener, Message, Request, RingReader, SessionConfig,
};
use kernscope_core::layout::PROTOCOL_VERSION;

fn wait_for_client(listener: &Listener) -> ClientConnection {
    std::iter::repeat_with(|| listener.accept()).inspect(|_| thread::yield_now()).flatten().next().unwrap()
}

fn connect(listener: &Listener) -> (Link, RingReader) {
    thread::scope(|threads| {
        let link = threads.spawn(|| Link::connect_to(listener.address.as_bytes()).unwrap());
        let client = wait_for_client(listener);
        assert!(matches!(client.read_request(), Ok(Request::Hello { .. })));

        let (reader, ring) = ClientConnection::create_ring().unwrap();
        let config = SessionConfig {
            settings: Default::default(),
            cache_directory: "cache".into(),
            core_dump_directory: None,
            snapshot_kernels: None,
        };
        client.send_config(&config, &ring).unwrap();
        (link.join().unwrap(), reader)
    })
}

fn make_message(id: u32, length: usize) -> Message<'static> {
    Message::Entry(CaptureEntry::KernelName { id, name: "k".repeat(length) })
}

#[test]
fn messages_of_several_threads_arrive_complete_and_in_order() {
    // The last is larger than the ring.
    const LENGTHS: [usize; 5] = [0, 100, 300, 1 << 20, 9 << 20];
    let listener = Listener::bind().unwrap();
    let (link, mut reader) = connect(&listener);
    let mut received = [const { Vec::new() }; 3];

    thread::scope(|threads| {
        let link = &link;
        for id in 0..3 {
            threads.spawn(move || LENGTHS.map(|length| link.send(&make_message(id, length))));
        }
        while received.iter().any(|lengths| lengths.len() < LENGTHS.len()) {
            reader.drain(|message| match message {
                Message::Entry(CaptureEntry::KernelName { id, name }) => {
                    received[id as usize].push(name.len())
                }
                other => panic!("{other:?}"),
            });
        }
    });
    assert_eq!(received, [LENGTHS; 3]);
}

#[test]
fn message_is_handled_only_after_it_is_drained() {
    let listener = Listener::bind().unwrap();
    let (link, mut reader) = connect(&listener);
    let position = link.send(&make_message(1, 1));

    assert!(reader.drain(|_| assert!(!link.is_handled(position))));
    assert!(link.is_handled(position));
}

#[test]
fn sender_does_not_block_after_the_supervisor_has_exited() {
    let (link, _) = connect(&Listener::bind().unwrap());
    assert_eq!(link.send(&make_message(1, 9 << 20)), 0);
    assert!(!link.is_alive());
}

#[test]
fn both_ends_learn_of_a_protocol_mismatch() {
    let listener = Listener::bind().unwrap();
    let mut stream =
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(&listener.address).unwrap()).unwrap();
    stream.write_all(&[99]).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();

    let message = wait_for_client(&listener).read_request().unwrap_err().to_string();
    assert!(message.contains(&format!("protocol versions, {PROTOCOL_VERSION} and 99")), "{message}");
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    assert_eq!(reply, [PROTOCOL_VERSION as u8]);
}
