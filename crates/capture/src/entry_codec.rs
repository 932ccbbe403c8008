//! Entries in a block: each is its length, its tag and its fields, so that a reader can skip one that it does not know.

use crate::CaptureEntry;

/// Appends `entry`. Its tag is its variant's position.
#[inline]
pub(crate) fn encode_entry(entry: &CaptureEntry, bytes: &mut Vec<u8>) {
    // Most entries have a one-byte length, and a slice is written faster than a vector is extended.
    if let Ok(body) = postcard::to_slice(entry, &mut [0; 0x7f]) {
        bytes.push(body.len() as u8);
        return bytes.extend_from_slice(body);
    }
    let body = postcard::to_vec(entry).expect("an entry is plain data");
    postcard::to_extend(&body.len(), bytes).expect("a length is plain data");
    bytes.extend_from_slice(&body);
}

/// Takes the first entry off `bytes`. It is `Some(None)` for one that a newer release wrote, and `None` if `bytes` end
/// within it.
#[inline]
pub(crate) fn decode_entry(bytes: &mut &[u8]) -> Option<Option<CaptureEntry>> {
    let (length, rest) = postcard::take_from_bytes::<usize>(bytes).ok()?;
    let (body, rest) = rest.split_at_checked(length)?;
    *bytes = rest;
    Some(postcard::take_from_bytes(body).ok().filter(|(_, excess)| excess.is_empty()).map(|(entry, _)| entry))
}
