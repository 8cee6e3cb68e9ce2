//! The numbers of a file whose sections are text or binary, with the place of each.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use memchr::{memchr2, memrchr2};

use crate::backend::disk::{bad_line, unreadable};
use crate::error::{Error, Result};
use crate::files::text::{self, MAX_LINE, quoted};

const BLOCK: u64 = 1 << 18;

/// How a binary file writes its numbers.
#[derive(Clone, Copy)]
pub(super) struct Binary {
    pub is_big_endian: bool,
    /// The bytes of a count or a tag.
    pub size: usize,
}

pub(super) struct Scanner<'a> {
    path: &'a Path,
    source: Box<dyn Read + Send>,
    /// The first `taken` bytes have been handed out, and `passed` more before them.
    buffer: Vec<u8>,
    taken: usize,
    passed: u64,
    /// Up to here the buffer holds whole lines.
    whole: usize,
    line: u64,
    pub binary: Option<Binary>,
    /// The name of the section that is being read.
    pub section: String,
}

impl<'a> Scanner<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        Ok(Self {
            path,
            source: text::decoded(path)?,
            buffer: Vec::new(),
            taken: 0,
            passed: 0,
            whole: 0,
            line: 1,
            binary: None,
            section: String::new(),
        })
    }

    /// A fault at what was read last.
    #[cold]
    pub fn fault(&self, cause: impl Display) -> Error {
        match self.binary {
            None => bad_line(self.path, self.line, cause),
            Some(_) => {
                let (byte, section) = (self.passed + self.taken as u64, &self.section);
                unreadable(self.path, format!("before byte {byte}, in ${section}: {cause}"))
            }
        }
    }

    #[cold]
    pub fn cut_short(&self) -> Error {
        self.fault(format!("the file is cut short: it ends before $End{}", self.section))
    }

    /// Returns whether there were more bytes.
    #[cold]
    fn load(&mut self) -> Result<bool> {
        self.buffer.drain(..self.taken);
        self.passed += std::mem::take(&mut self.taken) as u64;
        let loaded = self.source.by_ref().take(BLOCK).read_to_end(&mut self.buffer);
        let loaded = loaded.map_err(|error| text::read_error(self.path, error))?;
        let last_end = memrchr2(b'\n', b'\r', &self.buffer[..self.buffer.len().saturating_sub(1)]);
        self.whole = last_end.map_or(0, |end| end + 1);
        Ok(loaded > 0)
    }

    /// Makes sure that the buffer holds the end of this line, and the byte after it.
    #[inline]
    fn load_line(&mut self) -> Result<()> {
        while self.taken >= self.whole && self.load()? {
            if self.whole == 0 && self.buffer.len() > MAX_LINE {
                return Err(self.fault("the line is longer than the limit of 1 MiB"));
            }
        }
        Ok(())
    }

    /// Skips the blanks before a word of this line, and shows the next byte.
    #[inline]
    fn peek(&mut self) -> Result<Option<u8>> {
        self.load_line()?;
        while let Some(b' ' | b'\t') = self.buffer.get(self.taken) {
            self.taken += 1;
        }
        Ok(self.buffer.get(self.taken).copied())
    }

    /// Passes the end of a line, at which it stands.
    #[inline]
    fn pass_line_end(&mut self) {
        self.taken += if self.buffer[self.taken..].starts_with(b"\r\n") { 2 } else { 1 };
        self.line += 1;
    }

    /// Moves to the next word on any line, and returns whether there is one.
    #[inline]
    pub fn seek_word(&mut self) -> Result<bool> {
        loop {
            match self.peek()? {
                Some(b'\n' | b'\r') => self.pass_line_end(),
                next => return Ok(next.is_some()),
            }
        }
    }

    /// Moves to the start of a record, which in text is the next word.
    #[inline]
    pub fn begin(&mut self) -> Result<()> {
        if self.binary.is_some() || self.seek_word()? { Ok(()) } else { Err(self.cut_short()) }
    }

    /// Refuses text that follows a record on its line.
    #[inline]
    pub fn end(&mut self) -> Result<()> {
        if self.binary.is_some() || matches!(self.peek()?, None | Some(b'\n' | b'\r')) {
            return Ok(());
        }
        let word = self.word("")?;
        let word = quoted(&self.buffer[word]);
        Err(self.fault(format!("{word} is one more than this line should hold")))
    }

    /// The rest of the line without blanks around it. It stays before the line's end.
    pub fn rest_of_line(&mut self) -> Result<Vec<u8>> {
        self.load_line()?;
        let rest = &self.buffer[self.taken..];
        let rest = &rest[..memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())];
        self.taken += rest.len();
        Ok(rest.trim_ascii().into())
    }

    /// Passes the one byte that ends a line before binary data.
    pub fn begin_binary(&mut self) -> Result<()> {
        if self.binary.is_some() && self.bytes::<1>()? == *b"\r" {
            return Err(self.fault("the line ends of this binary file have been converted"));
        }
        Ok(())
    }

    /// Passes any bytes up to and including `$End` and the section's name.
    pub fn skip_section(&mut self) -> Result<()> {
        let end = format!("$End{}", self.section);
        loop {
            let rest = &self.buffer[self.taken..];
            let is_end = |&at: &usize| {
                rest[at..]
                    .get(..end.len())
                    .is_some_and(|word| word.eq_ignore_ascii_case(end.as_bytes()))
            };
            let found = memchr::memchr_iter(b'$', rest).find(is_end);
            let passed = found.map_or(rest.len().saturating_sub(end.len()), |at| at + end.len());
            self.line += memchr::memchr_iter(b'\n', &rest[..passed]).count() as u64;
            self.taken += passed;
            if found.is_some() {
                return Ok(());
            } else if !self.load()? {
                return Err(self.cut_short());
            }
        }
    }

    /// Where the next word of this line lies in the buffer.
    #[inline]
    fn word(&mut self, what: &str) -> Result<std::ops::Range<usize>> {
        match self.peek()? {
            None => Err(self.cut_short()),
            Some(b'\n' | b'\r') => Err(self.fault(format!("the line ends before {what}"))),
            Some(_) => {
                let (start, rest) = (self.taken, &self.buffer[self.taken..]);
                self.taken +=
                    rest.iter().position(|byte| b" \t\r\n".contains(byte)).unwrap_or(rest.len());
                Ok(start..self.taken)
            }
        }
    }

    #[inline]
    fn parsed<T>(&mut self, what: &str, parse: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
        let word = self.word(what)?;
        let word = &self.buffer[word];
        // A number is never the last thing in a file, and its end may be missing.
        match parse(word) {
            _ if self.taken == self.buffer.len() && word[0] != b'$' => Err(self.cut_short()),
            Some(value) => Ok(value),
            None if word[0] == b'$' => Err(self.fault(format!(
                "{} stands where {what} should; the section has less than its counts say",
                quoted(word)
            ))),
            None => Err(self.fault(format!("{} is not {what}", quoted(word)))),
        }
    }

    /// The next `N` bytes, with the least significant first.
    #[inline]
    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        while self.buffer.len() - self.taken < N {
            if !self.load()? {
                self.taken = self.buffer.len();
                return Err(self.cut_short());
            }
        }
        let mut bytes = *self.buffer[self.taken..].first_chunk().expect("they are loaded");
        self.taken += N;
        if self.binary.is_some_and(|binary| binary.is_big_endian) {
            bytes.reverse();
        }
        Ok(bytes)
    }

    /// A number that is text in any file.
    #[inline]
    pub fn written(&mut self, what: &str) -> Result<u64> {
        self.parsed(what, |word| {
            word.iter().try_fold(0_u64, |value, digit| {
                value.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
            })
        })
    }

    /// A count or a tag.
    #[inline]
    pub fn size(&mut self, what: &str) -> Result<u64> {
        match self.binary {
            None => self.written(what),
            Some(Binary { size: 4, .. }) => self.bytes().map(u32::from_le_bytes).map(u64::from),
            Some(_) => self.bytes().map(u64::from_le_bytes),
        }
    }

    #[inline]
    pub fn int(&mut self, what: &str) -> Result<i32> {
        match self.binary {
            None => self.parsed(what, |word| str::from_utf8(word).ok()?.parse().ok()),
            Some(_) => self.bytes().map(i32::from_le_bytes),
        }
    }

    #[inline]
    pub fn float(&mut self, what: &str) -> Result<f64> {
        match self.binary {
            None => self.parsed(what, |word| fast_float2::parse(word).ok()),
            Some(_) => self.bytes().map(f64::from_le_bytes),
        }
    }
}
