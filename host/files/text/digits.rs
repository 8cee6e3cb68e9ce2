//! The usual spellings of numbers, read eight digits at a time.
//!
//! Most of the time of reading a matrix goes here. What is declined goes to a general parser, which
//! gives the same bits.

const TENS: [u64; 20] = {
    let (mut tens, mut n) = ([1; 20], 1);
    while n < tens.len() {
        tens[n] = 10 * tens[n - 1];
        n += 1;
    }
    tens
};

/// For n from 1 on, 10^−n as its first 64 bits and the power of two of the last of them.
const TENTHS: [(u64, i32); 54] = {
    let (mut tenths, mut n) = ([(0, 0); 54], 0);
    while n < tenths.len() {
        // A long division of 1 by 5^n, with the 2^n left to the power.
        let (five, mut rest) = (5_u128.pow(n as u32 + 1), 1);
        let (mut bits, mut twos) = (0_u64, -(n as i32 + 1));
        while bits >> 63 == 0 {
            (bits, rest, twos) = (2 * bits + (2 * rest / five) as u64, 2 * rest % five, twos - 1);
        }
        tenths[n] = (bits, twos);
        n += 1;
    }
    tenths
};

/// The value and the number of the leading digits among eight bytes.
#[inline(always)]
fn eight(bytes: &[u8]) -> (u64, usize) {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let bytes = *bytes.first_chunk().expect("eight bytes");
    let digits = u64::from_le_bytes(bytes) ^ (EACH * u64::from(b'0'));
    let above_nine = (digits.wrapping_add(EACH * 0x76) | digits) & (EACH * 0x80);
    let len = above_nine.trailing_zeros() / 8;
    let digits = digits.unbounded_shl(64 - 8 * len);
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    ((quads & 0xffff) * 10_000 + (quads >> 32), len as usize)
}

/// Appends to `value` at most `most` digits from the place `at` on, and says where they end.
#[inline(always)]
fn singly(text: &[u8; 64], mut at: usize, mut value: u64, most: usize) -> (u64, usize) {
    let end = text.len().min(at + most);
    while at < end && text[at].is_ascii_digit() {
        value = value.wrapping_mul(10).wrapping_add(u64::from(text[at] - b'0'));
        at += 1;
    }
    (value, at)
}

/// The value and length of 1 to 15 digits that a blank follows.
#[inline(always)]
pub(super) fn whole(text: &[u8]) -> Option<(u64, usize)> {
    let text: &[u8; 17] = text.first_chunk()?;
    let (mut value, mut len) = eight(text);
    if len == 8 {
        let (low, more) = eight(&text[8..]);
        (value, len) = (value * TENS[more] + low, 8 + more);
    }
    (len > 0 && len < 16 && text[len].is_ascii_whitespace()).then_some((value, len))
}

/// The correctly rounded value and the length of a number such as `-1.25e-3` that a blank follows,
/// if it has at most 19 digits and a modest exponent.
#[inline(always)]
pub(super) fn decimal(text: &[u8]) -> Option<(f64, usize)> {
    let text: &[u8; 64] = text.first_chunk()?;
    let sign = usize::from(text[0] == b'-');
    let (mut mantissa, mut at) = singly(text, sign, 0, 20);
    let (before, mut after) = (at - sign, 0);
    if text[at] == b'.' {
        let start = at + 1;
        at = start;
        for _ in 0..2 {
            let (digits, len) = eight(&text[at..]);
            mantissa = mantissa.wrapping_mul(TENS[len]).wrapping_add(digits);
            at += len;
            if len < 8 {
                break;
            }
        }
        (mantissa, at) = singly(text, at, mantissa, 4);
        after = at - start;
    }
    let mut exponent = 0;
    if text[at] | 0x20 == b'e' {
        let (is_down, is_up) = (text[at + 1] == b'-', text[at + 1] == b'+');
        let start = at + 1 + usize::from(is_down | is_up);
        let (size, end) = Some(singly(text, start, 0, 3)).filter(|read| read.1 > start)?;
        (exponent, at) = (if is_down { -(size as i64) } else { size as i64 }, end);
    }
    if !(1..=19).contains(&(before + after)) || !text[at].is_ascii_whitespace() {
        return None;
    }
    let size = scaled(mantissa, exponent - after as i64)?;
    Some((f64::from_bits(size.to_bits() | (sign as u64) << 63), at))
}

/// `mantissa`·10^`exponent`, unless it lies too near to halfway between two floats to tell.
#[inline(always)]
fn scaled(mantissa: u64, exponent: i64) -> Option<f64> {
    if exponent >= 0 || mantissa == 0 {
        return Some(mantissa.checked_mul(*TENS.get(exponent.max(0) as usize)?)? as f64);
    }
    let (&(tenth, twos), up) = (TENTHS.get((-1 - exponent) as usize)?, mantissa.leading_zeros());
    // Bits are cut off the factor and off the product, which together are worth less than 2.
    let least = ((u128::from(mantissa << up) * u128::from(tenth)) >> 65) as i64;
    let scale = f64::from_bits(((1023 + 65 + twos - up as i32) as u64) << 52);
    (least as f64 == least.wrapping_add(2) as f64).then_some(least as f64 * scale)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::files::samples::seeded;

    /// Whether the word was read. If so, it has the bits that the standard library gives.
    fn agrees(word: &str) -> bool {
        let read = decimal(format!("{word}\n{}", "1.5e1 ".repeat(11)).as_bytes());
        read.inspect(|&(value, len)| {
            assert_eq!((Ok(value.to_bits()), len), (word.parse().map(f64::to_bits), word.len()));
        })
        .is_some()
    }

    #[test]
    fn the_usual_spellings_are_read_and_broken_ones_declined() {
        let usual = "0 -0 -0.0 2. .5 -1 1e5 2.847025219971936E-1 -4.5000000000000000e+02 1e-27";
        usual.split(' ').for_each(|word| assert!(agrees(word), "{word}"));
        for word in "- . -. e5 1e 1e+ 1.5.2 1e5e5 1-5 --1 1e--5 1,5 1e999 123456789x".split(' ') {
            assert!(!agrees(word), "{word}");
        }
    }

    proptest! {
        #![proptest_config(seeded(20_000))]

        #[test]
        fn any_decimal_is_declined_or_correctly_rounded(
            bits: [u64; 2], before in 0..10usize, after in 0..22usize, exponent in -60..30,
        ) {
            let digits = format!("{:020}{:020}", bits[0], bits[1]);
            let word = format!("{}.{}", &digits[2..][..before], &digits[18..][..after]);
            agrees(&word);
            agrees(&format!("-{word}e{exponent}"));
        }

        /// (2m + 1)/2 with m of 53 bits lies halfway between two floats.
        #[test]
        fn a_tie_is_declined_and_its_neighbours_are_rounded_apart(m in 1u64 << 52..1 << 53) {
            for thousandths in [490, 499, 500, 501, 510] {
                let digits = (1000 * m + thousandths).to_string();
                let word = format!("{}.{}e15", &digits[..1], &digits[1..]);
                let is_read = agrees(&word);
                match thousandths {
                    500 => prop_assert!(!is_read),
                    490 | 510 => prop_assert!(is_read),
                    _ => {}
                }
            }
        }
    }
}
