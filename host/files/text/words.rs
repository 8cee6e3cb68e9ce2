//! Text as a stream of words, for lists whose lines may have any length.

use super::cursor::is_failed_cell;
use super::{MAX_LINE, Text};
use crate::backend::disk::bad_line;
use crate::error::Result;

/// What a line consists of, apart from blanks and a comment.
#[derive(Clone, Copy)]
pub(crate) enum Token<'a> {
    /// Without its quotes.
    Word(&'a [u8]),
    /// A comma or a semicolon. It is tight if it is a comma between two digits, as in `1,5`.
    Separator {
        is_tight: bool,
    },
    LineEnd,
}

impl Text {
    /// Shows `visit` the remaining tokens, each with its line. A fault gets that line.
    pub(crate) fn for_each_token(
        mut self,
        mut visit: impl FnMut(u64, Token) -> Result<(), String>,
    ) -> Result<()> {
        let mut scanner = Scanner { line: self.line + 1, ..Scanner::default() };
        loop {
            let has_more = self.read_block().map_err(|stop| stop.into_error(&self.path, 0))?;
            if !has_more {
                self.ahead.extend(b"\n\n");
            }
            // Each byte is judged with the next, so the last waits for the next block.
            for pair in self.ahead.windows(2) {
                let taken = scanner.take(pair[0], pair[1], &mut visit);
                taken.map_err(|cause| bad_line(&self.path, scanner.line, cause))?;
            }
            if !has_more {
                return Ok(());
            }
            self.taken = self.ahead.len() - 1;
        }
    }
}

#[derive(Default)]
struct Scanner {
    line: u64,
    word: Vec<u8>,
    is_quoted: bool,
    is_comment: bool,
}

impl Scanner {
    #[inline]
    fn take(
        &mut self,
        byte: u8,
        next: u8,
        visit: &mut impl FnMut(u64, Token) -> Result<(), String>,
    ) -> Result<(), String> {
        match byte {
            b'\n' => {
                self.end_word(visit)?;
                visit(self.line, Token::LineEnd)?;
                self.line += 1;
                self.is_quoted = false;
                self.is_comment = false;
            }
            _ if self.is_comment => {}
            b'"' => self.is_quoted = !self.is_quoted,
            b',' | b';' if !self.is_quoted => {
                let follows_digit = self.word.last().is_some_and(u8::is_ascii_digit);
                let is_tight = byte == b',' && follows_digit && next.is_ascii_digit();
                self.end_word(visit)?;
                if !self.is_comment {
                    visit(self.line, Token::Separator { is_tight })?;
                }
            }
            b'%' if !self.is_quoted => {
                self.end_word(visit)?;
                self.is_comment = true;
            }
            _ if byte.is_ascii_whitespace() && !self.is_quoted => self.end_word(visit)?,
            _ if self.word.len() < MAX_LINE => self.word.push(byte),
            _ => return Err("a word is longer than the limit of 1 MiB".into()),
        }
        Ok(())
    }

    fn end_word(
        &mut self,
        visit: &mut impl FnMut(u64, Token) -> Result<(), String>,
    ) -> Result<(), String> {
        match self.word.trim_ascii() {
            [] => {}
            word @ [b'#', ..] if !is_failed_cell(word) => self.is_comment = true,
            word => visit(self.line, Token::Word(word))?,
        }
        self.word.clear();
        Ok(())
    }
}
