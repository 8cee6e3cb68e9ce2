//! Reads two records side by side, up to the first statement whose results differ.

use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Serialize;

use crate::backend::disk::unreadable;
use crate::engine::check::record::{Entry, FORMAT, Head, VERSION};
use crate::error::{Error, Result};
use crate::files::input;

/// No line of a record comes near this, so a longer one is from some other file.
const LONGEST_LINE: u64 = 1 << 20;

/// What two records have in common, and where that ends.
#[derive(Serialize)]
pub(crate) struct Comparison {
    pub agree: bool,
    /// The statements that agree.
    statements: u64,
    /// Where they part, each record's statement, unless it has ended.
    first: Option<[Option<Entry>; 2]>,
    #[serde(skip)]
    names: [String; 2],
}

/// A record whose first line has been read.
pub(crate) struct Reader<'a> {
    path: &'a Path,
    file: Box<dyn BufRead>,
    line: u64,
}

impl<'a> Reader<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let file = input::open(path)?;
        let file =
            Box::new(BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file)));
        let mut this = Self { path, file, line: 0 };
        let head = this.line()?.unwrap_or_default();
        match serde_json::from_slice(&head).ok().filter(|head: &Head| head.format == FORMAT) {
            Some(Head { version: VERSION, .. }) => Ok(this),
            Some(Head { version, .. }) => Err(unreadable(
                path,
                format!("the record has version {version}, and this build reads version {VERSION}"),
            )),
            None if head.is_empty() => Err(unreadable(
                path,
                "this is not a record, or its run made no statement: it is empty",
            )),
            None => {
                let cause =
                    format!("its first line does not give the format \"{FORMAT}\" and a version");
                Err(unreadable(path, format!("this is not a record of KERNWEAVE_RECORD: {cause}")))
            }
        }
    }

    /// The next line that is not blank.
    fn line(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let mut line = Vec::new();
            let read = self.file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
            self.line += 1;
            match read.map_err(|cause| unreadable(self.path, cause))? {
                0 => return Ok(None),
                _ if line.trim_ascii().is_empty() => {}
                _ => return Ok(Some(line)),
            }
        }
    }

    fn entry(&mut self) -> Result<Option<Entry>> {
        let Some(line) = self.line()? else { return Ok(None) };
        let is_last = !line.ends_with(b"\n") && (line.len() as u64) < LONGEST_LINE;
        match serde_json::from_slice(&line) {
            Ok(entry) => Ok(Some(entry)),
            // The run was killed within its last write.
            Err(cause) if is_last && cause.is_eof() => Ok(None),
            Err(cause) => {
                let cause = cause.to_string().replace(" line 1 ", " ");
                let cause = format!("this is not a statement of a record: {cause}");
                Err(Error::Read { path: self.path.into(), line: Some(self.line), cause })
            }
        }
    }
}

pub(crate) fn compare(mut readers: [Reader; 2]) -> Result<Comparison> {
    let (mut statements, mut pair) = (0, [readers[0].entry()?, readers[1].entry()?]);
    // Transfers that differ count only if both runs make as many before their next statement.
    let mut suspect = None;
    let first = loop {
        let transfers = pair.each_ref().map(|it| it.as_ref().is_some_and(|entry| entry.transfer));
        let is_same = matches!(&pair, [Some(a), Some(b)] if a.has_results_of(b));
        match transfers {
            [true, true] if is_same => statements += u64::from(suspect.is_none()),
            [true, true] => suspect = suspect.or(Some(pair)),
            [false, false] if suspect.is_some() => break suspect,
            [false, false] if is_same => statements += 1,
            [false, false] => break pair.iter().any(Option::is_some).then_some(pair),
            [_, second] => {
                let side = usize::from(second);
                while pair[side].as_ref().is_some_and(|entry| entry.transfer) {
                    pair[side] = readers[side].entry()?;
                }
                suspect = None;
                continue;
            }
        }
        pair = [readers[0].entry()?, readers[1].entry()?];
    };
    let names = readers.map(|reader| reader.path.display().to_string());
    if first.is_none() && statements == 0 {
        let [a, b] = names;
        return Err(Error::Input(format!(
            "{a} and {b} hold no statement to compare; see why their runs ended at once"
        )));
    }
    Ok(Comparison { agree: first.is_none(), statements, first, names })
}

impl Entry {
    fn has_results_of(&self, other: &Self) -> bool {
        self.results.iter().map(|it| &it.digest).eq(other.results.iter().map(|it| &it.digest))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count =
            format!("{} statement{}", self.statements, if self.statements == 1 { "" } else { "s" });
        let Some(pair) = &self.first else { return write!(f, "the records agree in all {count}") };
        write!(f, "the records part after {count}")?;
        for (side, (name, entry)) in self.names.iter().zip(pair).enumerate() {
            let Some(Entry { statement, kernel, at, iteration, results, .. }) = entry else {
                write!(f, "\n  {name} ends there")?;
                continue;
            };
            write!(f, "\n  {name}: `{kernel}` at {at}")?;
            for (n, iteration) in iteration.iter().rev().enumerate() {
                write!(f, "{} {iteration}", if n == 0 { ", iteration" } else { " within" })?;
            }
            write!(f, " (statement {statement} of the run)")?;
            let Some(other) = &pair[1 - side] else { continue };
            for (n, result) in results.iter().enumerate() {
                match &result.value {
                    _ if other.results.get(n).is_some_and(|it| it.digest == result.digest) => {}
                    Some(value) => write!(f, "\n    {} is {value}", result.of)?,
                    None => write!(f, "\n    {} has the digest {}", result.of, result.digest)?,
                }
            }
        }
        Ok(())
    }
}
