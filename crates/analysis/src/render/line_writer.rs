//! Appends short strings and integers with fixed-size copies, which are several times faster than variable-size copies.

/// The maximum length of a 64-bit integer in decimal.
pub const MAX_INTEGER_BYTES: usize = 20;
const COPY_BYTES: usize = 32;
const EIGHT_DIGITS: u64 = 100_000_000;
const ASCII_ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// A string that is appended many times.
#[derive(Default)]
pub struct Fragment {
    padded_prefix: [u8; COPY_BYTES],
    text: Vec<u8>,
}

impl Fragment {
    pub fn new(text: impl Into<Vec<u8>>) -> Self {
        let text = text.into();
        Self { padded_prefix: std::array::from_fn(|index| text.get(index).copied().unwrap_or(0)), text }
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }
}

/// The four decimal digits of each number below 10^4, one per byte, with the leading digit in the low byte.
static DIGIT_TABLE: [u32; 10_000] = {
    let (mut table, mut number) = ([0; _], 0);
    while number < 10_000 {
        table[number as usize] =
            (number / 1000) | (number / 100 % 10) << 8 | (number / 10 % 10) << 16 | (number % 10) << 24;
        number += 1;
    }
    table
};

/// Returns the eight decimal digits of `number`, which is below 10^8, packed as in `DIGIT_TABLE`.
#[inline(always)]
fn pack_digits(number: u64) -> u64 {
    u64::from(DIGIT_TABLE[number as usize / 10_000]) | u64::from(DIGIT_TABLE[number as usize % 10_000]) << 32
}

/// The text is `buffer[..end]`. The bytes after `end` are unspecified.
pub struct LineWriter<'a> {
    buffer: &'a mut [u8],
    pub end: usize,
}

impl<'a> LineWriter<'a> {
    /// Resumes writing at offset `end` of `buffer`, and reserves `max_bytes` more bytes.
    #[inline(always)]
    pub fn from_buffer(buffer: &'a mut Vec<u8>, end: usize, max_bytes: usize) -> Self {
        if buffer.len() < end + max_bytes + COPY_BYTES {
            grow_buffer(buffer, end + max_bytes + COPY_BYTES);
        }
        Self { buffer, end }
    }

    #[inline(always)]
    fn copy_and_advance(&mut self, bytes: &[u8], used_bytes: usize) {
        self.buffer[self.end..self.end + bytes.len()].copy_from_slice(bytes);
        self.end += used_bytes;
    }

    #[inline(always)]
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.copy_and_advance(bytes, bytes.len());
    }

    #[inline(always)]
    pub fn push_fragment(&mut self, piece: &Fragment) {
        match piece.text.len() {
            length @ ..=COPY_BYTES => self.copy_and_advance(&piece.padded_prefix, length),
            _ => self.push_bytes(&piece.text),
        }
    }

    #[inline(always)]
    pub fn push_unsigned(&mut self, number: u64) {
        if number < EIGHT_DIGITS {
            self.push_eight_digits(number);
        } else if number < EIGHT_DIGITS * EIGHT_DIGITS {
            self.push_eight_digits(number / EIGHT_DIGITS);
            self.copy_and_advance(&(pack_digits(number % EIGHT_DIGITS) | ASCII_ZEROS).to_le_bytes(), 8);
        } else {
            self.push_bytes(itoa::Buffer::new().format(number).as_bytes());
        }
    }

    /// Appends `number`, which has at most eight digits.
    #[inline(always)]
    fn push_eight_digits(&mut self, number: u64) {
        let digits = pack_digits(number);
        let leading_zero_count = (digits | (1 << 56)).trailing_zeros() as usize / 8;
        self.copy_and_advance(
            &((digits | ASCII_ZEROS) >> (8 * leading_zero_count)).to_le_bytes(),
            8 - leading_zero_count,
        );
    }

    #[inline(always)]
    pub fn push_signed(&mut self, number: i64) {
        self.copy_and_advance(b"-", (number < 0).into());
        self.push_unsigned(number.unsigned_abs());
    }
}

#[cold]
fn grow_buffer(buffer: &mut Vec<u8>, length: usize) {
    buffer.resize(2 * length, 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_and_fragments_match_std_formatting() {
        let four_digit_cases = (0..10_000).flat_map(|half| [half, half * 10_000, -half * 10_001]);
        for number in four_digit_cases.chain([
            99_999_999,
            100_000_000,
            4_200_000_007,
            10i64.pow(16) - 1,
            10i64.pow(16),
            i64::MIN,
            i64::MAX,
        ]) {
            let (text, mut buffer) = ("x".repeat(number.rem_euclid(70) as usize), Vec::new());
            let mut line = LineWriter::from_buffer(&mut buffer, 0, MAX_INTEGER_BYTES + text.len());
            line.push_signed(number);
            line.push_fragment(&Fragment::new(&*text));
            assert_eq!(&line.buffer[..line.end], format!("{number}{text}").as_bytes());
        }
    }
}
