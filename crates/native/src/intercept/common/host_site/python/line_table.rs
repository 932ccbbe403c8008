//! Decodes `co_linetable` of CPython 3.11 and later, whose own decoder may lock the code object.

const ENTRY_START: u8 = 0x80;
const VARINT_CONTINUES: u8 = 0x40;
const CODE_UNIT_SIZE: usize = 2;

fn decode_signed_varint(bytes: &[u8]) -> Option<i32> {
    let last_index = bytes.iter().position(|byte| byte & VARINT_CONTINUES == 0)?;
    let value = bytes[..=last_index]
        .iter()
        .rfold(0u32, |value, byte| value << 6 | u32::from(byte & !VARINT_CONTINUES));
    let magnitude = (value >> 1) as i32;
    Some(if value & 1 == 0 { magnitude } else { -magnitude })
}

/// Returns the line of the instruction at `byte_offset`, or `None` if it has no line.
pub fn find_line(table: &[u8], first_line: i32, byte_offset: usize) -> Option<i32> {
    let mut line = first_line;
    let mut end_offset = 0;
    for entry in table.chunk_by(|_, next| next & ENTRY_START == 0) {
        let form = entry[0] >> 3 & 15;
        line = line.checked_add(match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => decode_signed_varint(&entry[1..])?,
            _ => 0,
        })?;

        end_offset += (usize::from(entry[0] & 7) + 1) * CODE_UNIT_SIZE;
        if byte_offset < end_offset {
            return (form != 15).then_some(line);
        }
    }
    None
}
