//! Scanning and parsing eight bytes at a time (SWAR). Most cells fit in one word, so no branch is mispredicted.

const ONES: u64 = u64::MAX / 255;

/// A word whose lowest set bit is in the first byte of `word` that equals `byte`; 0 if there is none.
#[inline(always)]
fn first_match(word: u64, byte: u8) -> u64 {
    let difference = word ^ (ONES * u64::from(byte));
    difference.wrapping_sub(ONES) & !difference & (ONES << 7)
}

/// The positions of the wanted bytes in a text, from a bit mask for each block of 64 bytes.
pub struct Delimiters<'a> {
    text: &'a [u8],
    wanted: [u8; 4],
    /// A bit for each delimiter that is still to come in the block before `block_end`.
    pending: u64,
    block_end: usize,
}

impl<'a> Delimiters<'a> {
    pub fn new(text: &'a [u8], from: usize, wanted: [u8; 4]) -> Delimiters<'a> {
        Delimiters { text, wanted, pending: 0, block_end: from }
    }

    /// `None` where less than a block is left.
    #[inline(always)]
    pub fn next(&mut self) -> Option<usize> {
        while self.pending == 0 {
            self.pending = block_mask(self.text.get(self.block_end..)?.first_chunk()?, self.wanted);
            self.block_end += 64;
        }
        let position = self.block_end - 64 + self.pending.trailing_zeros() as usize;
        self.pending &= self.pending - 1;
        Some(position)
    }
}

#[inline(never)]
fn block_mask(block: &[u8; 64], [a, b, c, d]: [u8; 4]) -> u64 {
    /// Multiplying by this brings the low bit of each byte into the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = [0; 64];
    for (flag, &byte) in flags.iter_mut().zip(block) {
        *flag = u8::from((byte == a) | (byte == b) | (byte == c) | (byte == d));
    }
    // Stored flags keep the loop above in vectors, which the compiler would otherwise take apart.
    let words = std::hint::black_box(&flags).as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    words.enumerate().fold(0, |mask, (index, word)| mask | (word.wrapping_mul(GATHER) >> 56) << (8 * index))
}

/// A cell, and enough of the text after it to read a whole word.
#[derive(Clone, Copy)]
pub struct PaddedCell<'a> {
    pub text: &'a [u8],
    pub len: usize,
}

impl<'a> PaddedCell<'a> {
    #[inline(always)]
    pub fn cell(self) -> &'a [u8] {
        &self.text[..self.len]
    }

    /// Whether there is a minus, and the 1 to 8 bytes after it at the top of a word that `0`s fill.
    #[inline(always)]
    fn signed_word(self) -> Option<(bool, u64, usize)> {
        let sign_len = usize::from(*self.text.first()? == b'-');
        let len = self.len.checked_sub(sign_len).filter(|len| (1..=8).contains(len))?;
        let word = u64::from_le_bytes(*self.text.get(sign_len..)?.first_chunk()?);
        Some((sign_len == 1, word << (64 - 8 * len) | (ONES * u64::from(b'0')) >> 1 >> (8 * len - 1), len))
    }

    /// The value of up to 8 digits after an optional minus.
    #[inline(always)]
    pub fn short_integer(self) -> Option<i64> {
        let (is_negative, word, _) = self.signed_word()?;
        let value = i64::from(eight_digits(word)?);
        Some(if is_negative { -value } else { value })
    }

    /// The same for digits with at most one `mark` among them. The digits and the power of ten are exact, so the
    /// quotient is rounded once, and is too far from a tie of any narrower float to round differently later.
    #[inline(always)]
    pub fn short_decimal(self, mark: u8) -> Option<f64> {
        const POWERS: [f64; 8] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
        let (is_negative, mut word, len) = self.signed_word()?;
        let mut places = 0;
        let found = first_match(word, mark);
        if found != 0 && len > 1 {
            let index = found.trailing_zeros() as usize / 8;
            let before = (1 << (8 * index)) - 1;
            word = word & !before << 8 | (word & before) << 8 | u64::from(b'0');
            places = 7 - index;
        }
        let value = f64::from(eight_digits(word)?) / POWERS[places];
        Some(f64::from_bits(value.to_bits() | u64::from(is_negative) << 63))
    }
}

/// The value of eight ASCII digits, which combines neighbouring digits, then pairs, then fours.
#[inline(always)]
fn eight_digits(word: u64) -> Option<u32> {
    let digits = word ^ (ONES * u64::from(b'0'));
    if (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_numbers_are_read_as_the_standard_library_reads_them() {
        for len in 0..=9 {
            for mut code in (0..6usize.pow(len)).step_by(1 + 6usize.pow(len) / 20_001) {
                let mut next = || (char::from(b"-.079:"[code % 6]), code /= 6).0;
                let text: String = (0..len).map(|_| next()).collect();
                let padded = format!("{text}-1.345678");
                let padded = PaddedCell { text: padded.as_bytes(), len: text.len() };
                let is_short = text.strip_prefix('-').unwrap_or(&text).len() <= 8;
                assert_eq!(padded.short_integer(), text.parse().ok().filter(|_| is_short), "{text}");
                let expected = text.parse().ok().filter(|_| is_short).map(f64::to_bits);
                assert_eq!(padded.short_decimal(b'.').map(f64::to_bits), expected, "{text}");
            }
        }
    }
}
