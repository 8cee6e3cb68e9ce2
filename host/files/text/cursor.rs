//! The words and numbers of a line of text.

use std::borrow::Cow;

use memchr::memchr;

use super::digits;

/// A position in text that ends with a newline. Only `next_line` moves past the end of a line.
///
/// Failures are causes without a place: the caller knows the file and the line.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.rest.is_empty()
    }

    pub(crate) fn is_blank(&mut self) -> bool {
        self.skip_blanks() == b'\n'
    }

    #[inline]
    pub(crate) fn next_line(&mut self) {
        self.rest = match self.rest {
            [b'\n', rest @ ..] => rest,
            rest => memchr(b'\n', rest).map_or(&[], |at| &rest[at + 1..]),
        };
    }

    /// Whether the line holds nothing more, or only a comment.
    #[inline(always)]
    pub(crate) fn at_end(&mut self) -> bool {
        match self.skip_blanks() {
            b'\n' | b'%' => true,
            b'#' => !is_failed_cell(self.rest),
            _ => false,
        }
    }

    /// Fails unless the line is at its end; `expected` says what it should have held.
    #[inline(always)]
    pub(crate) fn end(&mut self, expected: &str) -> Result<(), String> {
        if self.at_end() { Ok(()) } else { Err(self.aside(|cursor| cursor.surplus(expected))) }
    }

    #[cold]
    fn surplus(&mut self, expected: &str) -> String {
        format!("expected only {expected}, but {} follows", quoted(self.word()))
    }

    /// Whether the line holds one more word, and no more.
    pub(crate) fn has_one_word(&self) -> bool {
        let mut rest = Self::new(self.rest);
        rest.field("").is_ok() && rest.at_end()
    }

    /// The bytes up to the next blank; none at the end of the line.
    pub(crate) fn word(&mut self) -> &'a [u8] {
        self.skip_blanks();
        let len = self.rest.iter().take_while(|byte| !byte.is_ascii_whitespace()).count();
        self.take(len)
    }

    /// A whole number that is not negative; `what` names it in a message.
    #[inline(always)]
    pub(crate) fn count(&mut self, what: &str) -> Result<u64, String> {
        self.skip_blanks();
        let Some((count, len)) = digits::whole(self.rest) else {
            return self.aside(|cursor| cursor.unusual_count(what));
        };
        self.take(len);
        Ok(count)
    }

    /// A finite number, correctly rounded.
    #[inline(always)]
    pub(crate) fn value(&mut self) -> Result<f64, String> {
        self.skip_blanks();
        let Some((value, len)) = digits::decimal(self.rest) else {
            return self.aside(Self::unusual_value);
        };
        self.take(len);
        Ok(value)
    }

    /// Runs a slow path on a copy, so that the fast one can keep the position in registers.
    #[inline(always)]
    fn aside<R>(&mut self, slow: impl FnOnce(&mut Self) -> R) -> R {
        let mut copy = Self { rest: self.rest };
        let result = slow(&mut copy);
        self.rest = copy.rest;
        result
    }

    /// Long counts, and those from programs that print everything as a float.
    #[inline(never)]
    fn unusual_count(&mut self, what: &str) -> Result<u64, String> {
        let word = self.field(what)?;
        let exact = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
        match (exact, number(word)) {
            (Some(count), _) => Ok(count),
            (_, Some(x)) if x >= (1u64 << 53) as f64 => {
                Err(format!("the {what} {} is too large", quoted(word)))
            }
            (_, Some(x)) if x >= 0.0 && x.fract() == 0.0 => Ok(x as u64),
            (_, Some(x)) if x < 0.0 => Err(format!("the {what} {} is negative", quoted(word))),
            _ => Err(format!("the {what} {} is not a whole number", quoted(word))),
        }
    }

    #[inline(never)]
    fn unusual_value(&mut self) -> Result<f64, String> {
        if let Ok((value, len)) = fast_float2::parse_partial::<f64, _>(self.rest)
            && value.is_finite()
            && self.rest[len].is_ascii_whitespace()
        {
            self.take(len);
            return Ok(value);
        }
        value_of(self.field("value")?)
    }

    /// The next word, which a comment may follow directly.
    fn field(&mut self, what: &str) -> Result<&'a [u8], String> {
        if self.at_end() {
            return Err(format!("the line is truncated: the {what} is missing"));
        }
        let inside = |byte: &&u8| !byte.is_ascii_whitespace() && **byte != b'%';
        Ok(self.take(self.rest.iter().take_while(inside).count()))
    }

    /// Moves to the next byte that is not a blank, and returns it.
    #[inline(always)]
    fn skip_blanks(&mut self) -> u8 {
        while let [b' ' | b'\t' | b'\r' | b'\x0c', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied().unwrap_or(b'\n')
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }
}

/// The finite number that a whole word spells.
pub(crate) fn value_of(word: &[u8]) -> Result<f64, String> {
    let fault = match number(&plain_cell(word)) {
        Some(value) if value.is_finite() => return Ok(value),
        Some(_) if word.iter().any(u8::is_ascii_digit) => "is too large for f64",
        Some(_) => "is not finite",
        None if word.contains(&b',') => {
            "is not a number; write a decimal point, and blanks between numbers"
        }
        None if word.windows(3).any(|three| three == b"***") => {
            "is not a number; Fortran writes stars for one that does not fit its format"
        }
        None => "is not a number",
    };
    Err(format!("the value {} {fault}", quoted(word)))
}

/// Whether `text` starts with what a spreadsheet writes in place of a number, which is no comment.
#[cold]
pub(crate) fn is_failed_cell(text: &[u8]) -> bool {
    let cells = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
    cells.iter().any(|cell| text.starts_with(cell.as_bytes()))
}

/// A word without the quotes and the closing separator of a spreadsheet, and with a plain minus.
fn plain_cell(word: &[u8]) -> Cow<'_, [u8]> {
    let word = word.strip_suffix(b",").or(word.strip_suffix(b";")).unwrap_or(word);
    let word = if let [b'"', inside @ .., b'"'] = word { inside } else { word };
    match word.is_ascii() {
        true => word.into(),
        false => String::from_utf8_lossy(word).replace('\u{2212}', "-").into_bytes().into(),
    }
}

/// A number as C or Fortran prints it. Fortran has `D` and `Q` for `E`, and drops the letter
/// before an exponent of three digits: `0.5-100`.
pub(crate) fn number(word: &[u8]) -> Option<f64> {
    let (value, len) = fast_float2::parse_partial(word).ok()?;
    let (mantissa, rest) = word.split_at(len);
    let exponent = match rest {
        [] => return Some(value),
        [b'd' | b'D' | b'q' | b'Q', exponent @ ..] => exponent,
        [b'+' | b'-', _, _, _] if mantissa.contains(&b'.') => rest,
        _ => return None,
    };
    fast_float2::parse([mantissa, b"e", exponent].concat()).ok()
}

/// Whether there are control characters that no text has.
pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    bytes.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// A word of a file, made safe and short enough for a message.
pub(crate) fn quoted(word: &[u8]) -> String {
    const SHOWN: usize = 40;
    if is_binary(word) || str::from_utf8(word).is_err() {
        return "(bytes that are not text)".into();
    }
    let shown = String::from_utf8_lossy(&word[..word.len().min(SHOWN)]);
    let shown = shown.escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'");
    format!("`{shown}{}`", if word.len() > SHOWN { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::files::samples::seeded;

    fn value(word: &str) -> Result<f64, String> {
        Cursor::new(format!("{word}\n{:64}", "").as_bytes()).value()
    }

    #[test]
    fn c_and_fortran_spellings_give_their_value() {
        let spellings = [
            ("+2.", 2.0),
            ("-.25", -0.25),
            ("2.5D-01", 0.25),
            ("1d3", 1e3),
            ("1.5Q+00", 1.5),
            ("4.5E-002", 0.045),
            ("0.5-100", 0.5e-100),
            ("7%note", 7.0),
            ("5e-324", 5e-324),
            ("\"1.5\"", 1.5),
            ("1.5,", 1.5),
            ("\u{2212}2e\u{2212}1;", -0.2),
        ];
        for (word, expected) in spellings {
            assert_eq!(value(word), Ok(expected), "{word}");
        }
    }

    #[test]
    fn a_number_with_a_tail_is_never_read_as_its_head() {
        for word in "1,5 1.2.3 1e 1d 1e5d5 3-100 0x10 1/2 1.#INF 2i \"1,5\" \"1 #N/A".split(' ') {
            assert!(value(word).unwrap_err().contains("not a number"), "{word}");
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn counts_of_every_length_are_exact(bits: u64, shift in 0..64u32) {
            let count = bits >> shift;
            prop_assert_eq!(Cursor::new(format!("{count} 1 2 3 4 5 6 7 8\n").as_bytes()).count(""), Ok(count));
        }
    }
}
