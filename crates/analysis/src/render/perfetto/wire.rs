//! Encodes the subset of Perfetto's `TrackEvent` protobuf messages that the trace uses.

use std::io::{self, Write};

const TRACE_PACKET: u64 = 1;
const PACKET_TIMESTAMP: u64 = 8;
const PACKET_SEQUENCE: u64 = 10;
const PACKET_EVENT: u64 = 11;
const PACKET_TRACK: u64 = 60;
const TRACK_UUID: u64 = 1;
const TRACK_NAME: u64 = 2;
const TRACK_PARENT: u64 = 5;
const EVENT_ARGUMENT: u64 = 4;
const EVENT_TYPE: u64 = 9;
const EVENT_TRACK: u64 = 11;
const EVENT_CATEGORY: u64 = 22;
const EVENT_NAME: u64 = 23;
const EVENT_FLOW: u64 = 47;
const EVENT_FLOW_END: u64 = 48;
const ARGUMENT_NUMBER: u64 = 3;
const ARGUMENT_TEXT: u64 = 6;
const ARGUMENT_NAME: u64 = 10;

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;

#[derive(Clone, Copy)]
pub enum Phase {
    Begin = 1,
    End = 2,
    Instant = 3,
}

#[derive(Default)]
pub struct Message(Vec<u8>);

impl Message {
    #[inline(always)]
    fn write_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    #[inline(always)]
    fn write_integer(&mut self, field: u64, value: u64) {
        self.write_varint(field << 3 | VARINT);
        self.write_varint(value);
    }

    #[inline(always)]
    fn write_nested(&mut self, field: u64, fill: impl FnOnce(&mut Self)) {
        self.write_varint(field << 3 | DELIMITED);
        // The length is known only after the payload is written, and usually takes one byte.
        self.0.push(0);
        let start = self.0.len();
        fill(self);
        match self.0.len() - start {
            length @ ..0x80 => self.0[start - 1] = length as u8,
            length => self.widen_length(start, length),
        }
    }

    /// Writes a `length` of several bytes before the payload at `start`, where one byte is reserved.
    #[inline(never)]
    fn widen_length(&mut self, start: usize, length: usize) {
        self.0[start - 1] = length as u8 | 0x80;
        self.write_varint(length as u64 >> 7);
        let extra_bytes = self.0.len() - start - length;
        self.0[start..].rotate_right(extra_bytes);
    }

    #[inline(always)]
    fn write_string(&mut self, field: u64, text: &str) {
        self.write_nested(field, |message| message.0.extend_from_slice(text.as_bytes()));
    }

    #[inline(always)]
    pub fn write_category_and_name(&mut self, category: &str, name: &str) {
        self.write_string(EVENT_CATEGORY, category);
        self.write_string(EVENT_NAME, name);
    }

    #[inline(always)]
    pub fn write_integer_argument(&mut self, name: &str, value: u64) {
        self.write_nested(EVENT_ARGUMENT, |argument| {
            argument.write_string(ARGUMENT_NAME, name);
            argument.write_integer(ARGUMENT_NUMBER, value);
        });
    }

    #[inline(always)]
    pub fn write_string_argument(&mut self, name: &str, value: &str) {
        self.write_nested(EVENT_ARGUMENT, |argument| {
            argument.write_string(ARGUMENT_NAME, name);
            argument.write_string(ARGUMENT_TEXT, value);
        });
    }

    pub fn write_flows(&mut self, incoming_ids: &[u64], outgoing_ids: &[u64]) {
        for (field, ids) in [(EVENT_FLOW_END, incoming_ids), (EVENT_FLOW, outgoing_ids)] {
            for id in ids {
                self.write_varint(field << 3 | FIXED_64);
                self.0.extend(id.to_le_bytes());
            }
        }
    }
}

pub struct PacketWriter<W> {
    out: W,
    buffer: Message,
    track_count: u64,
}

impl<W: Write> PacketWriter<W> {
    pub fn new(out: W) -> Self {
        Self { out, buffer: Message::default(), track_count: 0 }
    }

    fn write_packet(&mut self, fill: impl FnOnce(&mut Message)) -> io::Result<()> {
        self.buffer.0.clear();
        self.buffer.write_nested(TRACE_PACKET, |packet| {
            packet.write_integer(PACKET_SEQUENCE, 1);
            fill(packet);
        });
        self.out.write_all(&self.buffer.0)
    }

    /// Creates a track and returns its id. Perfetto merges tracks that have the same `name` and `parent`.
    pub fn create_track(&mut self, parent: Option<u64>, name: &str) -> io::Result<u64> {
        self.track_count += 1;
        let id = self.track_count;
        self.write_packet(|packet| {
            packet.write_nested(PACKET_TRACK, |track| {
                track.write_integer(TRACK_UUID, id);
                track.write_string(TRACK_NAME, name);
                if let Some(parent) = parent {
                    track.write_integer(TRACK_PARENT, parent);
                }
            })
        })?;
        Ok(id)
    }

    pub fn write_event(
        &mut self,
        track: u64,
        timestamp: u64,
        phase: Phase,
        fill: impl FnOnce(&mut Message),
    ) -> io::Result<()> {
        self.write_packet(|packet| {
            packet.write_integer(PACKET_TIMESTAMP, timestamp.min(i64::MAX as u64));
            packet.write_nested(PACKET_EVENT, |event| {
                event.write_integer(EVENT_TYPE, phase as u64);
                event.write_integer(EVENT_TRACK, track);
                fill(event);
            });
        })
    }
}
