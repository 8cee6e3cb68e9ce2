//! ParaView's list of files by time.
//!
//! A series rewrites its list, so the reader refuses whatever the writer would lose.

use quick_xml::escape::escape;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::vti::shortest;

/// A file of a series.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct DataSet {
    pub time: f64,
    /// Relative to the list's folder.
    pub file: String,
}

/// What is wrong with a list, and on which line.
#[derive(Debug, PartialEq)]
pub(super) struct Flaw {
    pub line: u64,
    pub cause: String,
}

/// The elements, each of which lies in the one before.
const NESTING: [&str; 3] = ["VTKFile", "Collection", "DataSet"];

pub(super) fn write(sets: &[DataSet]) -> String {
    let line = |DataSet { time, file }: &DataSet| {
        format!("    <DataSet timestep=\"{}\" file=\"{}\"/>\n", shortest(*time), escape(file))
    };
    let lines: String = sets.iter().map(line).collect();
    format!(
        r#"<?xml version="1.0"?>
<VTKFile type="Collection" version="1.0">
  <Collection>
{lines}  </Collection>
</VTKFile>
"#
    )
}

/// The data sets of a list whose times ascend, and whose files all pass `is_own`.
pub(super) fn read(text: &str, is_own: impl Fn(&str) -> bool) -> Result<Vec<DataSet>, Flaw> {
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    parse(&mut reader, is_own).map_err(|cause| {
        let before = text.bytes().take(reader.buffer_position() as usize);
        Flaw { line: 1 + before.filter(|&byte| byte == b'\n').count() as u64, cause }
    })
}

fn parse(
    reader: &mut Reader<&[u8]>,
    is_own: impl Fn(&str) -> bool,
) -> Result<Vec<DataSet>, String> {
    let mut sets: Vec<DataSet> = Vec::new();
    let mut depth = 0;
    let mut has_collection = false;
    loop {
        match reader.read_event().map_err(|error| error.to_string())? {
            Event::Start(tag) => {
                let name = tag.name().0;
                if NESTING.get(depth) != Some(&name) {
                    return Err(format!("<{name}> does not belong there"));
                }
                depth += 1;
                has_collection |= name == "Collection";
                if name != "DataSet" {
                    continue;
                }
                let set = data_set(&tag)?;
                if !is_own(&set.file) {
                    return Err(format!("{:?} is not a file of this series", set.file));
                } else if let Some(last) = sets.last().filter(|last| last.time >= set.time) {
                    return Err(format!("the time {} follows {}", set.time, last.time));
                }
                sets.push(set);
            }
            Event::End(_) => depth -= 1,
            Event::Decl(_) => {}
            Event::Text(blanks) if blanks.trim().is_empty() => {}
            Event::Eof if depth == 0 && has_collection => return Ok(sets),
            Event::Eof => return Err("it ends without a whole <Collection>".into()),
            _ => return Err("it has a comment or other text, which would be lost".into()),
        }
    }
}

fn data_set(tag: &BytesStart) -> Result<DataSet, String> {
    let mut time = None;
    let mut file = None;
    for attribute in tag.attributes() {
        let attribute = attribute.map_err(|error| error.to_string())?;
        let value = attribute.normalized_value(XmlVersion::Explicit1_0);
        let value = value.map_err(|error| error.to_string())?;
        match (attribute.key.0, &*value) {
            ("timestep", text) => {
                let number = text.trim().parse().ok().filter(|time: &f64| time.is_finite());
                time = Some(number.ok_or_else(|| format!("{text:?} is not a time"))?);
            }
            ("file", name) => file = Some(name.to_owned()),
            // These only spell out the defaults.
            ("part", "0") | ("group", "") => {}
            (key, _) => return Err(format!("it has the attribute `{key}`, which would be lost")),
        }
    }
    let (time, file) = time.zip(file).ok_or("a <DataSet> lacks its `timestep` or its `file`")?;
    Ok(DataSet { time, file })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::files::samples::{mutated, seeded};

    fn sets() -> Vec<DataSet> {
        let set = |time, file: &str| DataSet { time, file: file.into() };
        vec![set(-1e-300, "<a> & 'b'.vti"), set(0.1 + 0.2, "\"wärme\".vti"), set(1e20, "c.vti")]
    }

    #[test]
    fn a_list_reads_back_however_an_editor_has_saved_it() {
        let text = write(&sets());
        let spelt_out = text.replace("/>", " part='0' group=''></DataSet>");
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for text in [text.replace('\n', ""), spelt_out, windows, text] {
            assert_eq!(read(&text, |_| true), Ok(sets()), "{text}");
        }
    }

    #[test]
    fn what_a_rewrite_would_lose_is_refused_with_its_line() {
        let edits = [
            ("  </Coll", "<!-- mine --></Coll", 7, "a comment"),
            ("file=\"c", "part=\"1\" file=\"c", 6, "`part`"),
            ("1e20", "0", 6, "the time 0 follows 0.30000000000000004"),
            ("1e20", "1,5", 6, "\"1,5\" is not a time"),
            ("c.vti", "c.vtu", 6, "not a file of this series"),
            ("<Collection>", "<ImageData>", 3, "<ImageData> does not belong"),
            ("</VTKFile>\n", "", 8, "without a whole"),
        ];
        for (old, new, line, cause) in edits {
            let text = write(&sets()).replace(old, new);
            let flaw = read(&text, |file| file.ends_with(".vti")).unwrap_err();
            assert!(flaw.line == line && flaw.cause.contains(cause), "{flaw:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn a_mutated_list_is_refused_or_has_ascending_times(bytes in mutated(write(&sets()).into())) {
            if let Ok(sets) = read(&String::from_utf8_lossy(&bytes), |_| true) {
                prop_assert!(sets.is_sorted_by(|a, b| a.time < b.time));
            }
        }
    }
}
