//! The frozen decoder of format 1. Its blocks have no sequence number or kind, its entries have no length, and its
//! commands are all in OpenCL's numbers.

use kernscope_core::event::{CommandType, Status, Times};
use kernscope_core::{Catalog, Selection, Settings, Transport};
use serde::Deserialize;

use crate::block::{ENTRY_BLOCK, Header, TRACE_BLOCK};
use crate::{CaptureEntry, Command, CommandWork, Failure, Job, Run};

const SYNC: u32 = u32::from_le_bytes(*b"KSBK");

/// The header that `bytes` start with.
pub(crate) fn decode_header(bytes: &[u8]) -> Option<Header> {
    let bytes = bytes.first_chunk::<{ Header::FORMAT_1_BYTES }>()?;
    let [sync, stream, metadata_bytes, payload_bytes, metadata_crc, crc]: [u32; 6] = bytemuck::cast(*bytes);
    let kind = if payload_bytes == 0 { ENTRY_BLOCK } else { TRACE_BLOCK };
    let header = Header { stream, sequence: None, kind, metadata_bytes, payload_bytes, metadata_crc };
    (sync == SYNC && crc == crc32fast::hash(&bytes[..20])).then_some(header)
}

fn take_fields<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (fields, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(fields)
}

/// Takes the first entry off `bytes`. Those with no arm of their own are encoded as in format 2.
pub(crate) fn decode_entry(bytes: &mut &[u8]) -> Option<CaptureEntry> {
    Some(match bytes.first()? {
        0 => {
            let (_, command, job): (u8, Vec<String>, Option<Job>) = take_fields(bytes)?;
            let (selection, asserts, keep, buffer): (Selection, bool, u32, u64) = take_fields(bytes)?;
            let (transport, printf, catalog): (Transport, bool, Catalog) = take_fields(bytes)?;
            let settings = Settings {
                selection,
                asserts,
                keep,
                buffer,
                transport,
                printf,
                catalog,
                ..Settings::default()
            };
            CaptureEntry::Run(Box::new(Run { command, job, settings }))
        }
        16 => {
            let (_, id, queue, command_type, work): (u8, u64, u64, CommandType, CommandWork) =
                take_fields(bytes)?;
            let (waits_for, host_site, held, thread): (Vec<u64>, u32, bool, u32) = take_fields(bytes)?;
            CaptureEntry::Command(Command {
                id,
                queue,
                command_type: command_type.into(),
                work,
                waits_for,
                host_site,
                has_user_reference: held,
                thread,
            })
        }
        18 => {
            let (_, id, status): (u8, u64, Status) = take_fields(bytes)?;
            CaptureEntry::Status { id, state: status.into() }
        }
        19 => {
            let (_, id, status, times): (u8, u64, Status, Option<Times>) = take_fields(bytes)?;
            CaptureEntry::Ended { id, state: status.into(), times }
        }
        21 => {
            let (_, call, status): (u8, String, Status) = take_fields(bytes)?;
            let (explanation, host_site, count): (String, u32, u64) = take_fields(bytes)?;
            CaptureEntry::Failure(Failure { call, status: status.into(), explanation, host_site, count })
        }
        _ => take_fields(bytes)?,
    })
}
