//! Formats a kernel's argument from its bits.

/// Returns the first 8 of `bytes` as a number.
#[inline]
pub fn read_first_word(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    let length = bytes.len().min(8);
    word[..length].copy_from_slice(&bytes[..length]);
    u64::from_le_bytes(word)
}

/// Formats a value of `size` bytes, in hexadecimal unless `type_name` is an arithmetic type of OpenCL C or C++.
pub fn format_scalar(type_name: Option<&str>, size: usize, bits: u64) -> String {
    let sign_extend = || (bits << (64 - 8 * size)) as i64 >> (64 - 8 * size);
    match (type_name.unwrap_or_default(), size) {
        ("float", 4) => f32::from_bits(bits as u32).to_string(),
        ("double", 8) => f64::from_bits(bits).to_string(),
        ("char" | "signed char" | "short" | "int" | "long" | "long long", 1..=8) => sign_extend().to_string(),
        ("bool" | "uchar" | "ushort" | "uint" | "ulong", 1..=8) => bits.to_string(),
        (name, 1..=8) if name.starts_with("unsigned ") && !name.contains('*') => bits.to_string(),
        (_, 1..=8) => format!("{bits:#x}"),
        _ => format!("{size} bytes of data"),
    }
}
