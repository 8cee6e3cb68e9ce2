//! Gmsh's `.msh` files, of the versions 4.1 and 2.2, in text and binary.

mod contents;
mod scanner;
mod version_2;
mod version_4;

use std::ops::Range;
use std::path::Path;

pub(crate) use contents::{Contents, ENTITIES, Element, Groups};
use contents::{Keeper, MOST};
use scanner::{Binary, Scanner};

use super::text::quoted;
use crate::backend::disk::unreadable;
use crate::error::Result;

/// `$MeshFormat` stands within this many lines of the start, not counting blank ones.
const MOST_HEADING: usize = 100;

/// For the number of all nodes or all elements, the ones that a rank keeps.
pub(crate) struct Share<'a> {
    pub of_nodes: &'a dyn Fn(u64) -> Result<Range<u64>>,
    pub of_elements: &'a dyn Fn(u64) -> Range<u64>,
}

struct Reader<'a> {
    scanner: Scanner<'a>,
    keeper: Keeper,
    share: Share<'a>,
    entities: version_4::Entities,
}

/// Checks a whole file, and keeps a share of it.
pub(crate) fn read(path: &Path, share: Share) -> Result<Contents> {
    let (scanner, keeper) = (Scanner::open(path)?, Keeper::default());
    let mut reader = Reader { scanner, keeper, share, entities: Default::default() };
    if reader.next_section(MOST_HEADING).ok().flatten().is_none_or(|name| name != "meshformat") {
        return Err(unreadable(path, "not a Gmsh mesh: it does not start with $MeshFormat"));
    }
    let is_new = reader.format()?;
    let mut seen = Vec::new();
    while let Some(name) = reader.next_section(usize::MAX)? {
        let has = |name: &str| seen.iter().any(|known| known == name);
        let refuse = |cause: &str| Err(reader.scanner.fault(cause));
        match &*name {
            "nodes" | "elements" if has(&name) => {
                return refuse("this section comes twice; save the mesh as one piece");
            }
            "elements" if !has("nodes") => return refuse("$Elements comes before any $Nodes"),
            "entities" if has("elements") => return refuse("$Entities comes after $Elements"),
            "partitionedentities" => {
                return refuse(
                    "the mesh is partitioned; save it whole, since it is cut when it is read",
                );
            }
            "parametricnodes" => {
                return refuse("save the mesh without Mesh.SaveParametric, or as 4.1");
            }
            "physicalnames" => reader.names()?,
            "entities" if is_new => reader.entities()?,
            "nodes" if is_new => reader.blocks_of_nodes()?,
            "elements" if is_new => reader.blocks_of_elements()?,
            "nodes" => reader.list_of_nodes()?,
            "elements" => reader.list_of_elements()?,
            _ => {
                reader.scanner.skip_section()?;
                continue;
            }
        }
        reader.end_section()?;
        seen.push(name);
    }
    match reader.keeper.contents {
        _ if !seen.iter().any(|name| name == "elements") => Err(reader
            .scanner
            .fault("the file ends before $Elements; it is cut short, or has no mesh")),
        Contents { counts: [_, _, 0, 0], .. } => Err(unreadable(
            path,
            "the mesh has no surface or volume elements; if there are physical groups, Gmsh saves \
             only their elements, so add one for the domain",
        )),
        contents => Ok(contents),
    }
}

impl Reader<'_> {
    /// The name in lower case of the next section, before which `most` other lines may stand.
    fn next_section(&mut self, most: usize) -> Result<Option<String>> {
        for _ in 0..most {
            if !self.scanner.seek_word()? {
                break;
            } else if let Some(name) = self.scanner.rest_of_line()?.strip_prefix(b"$") {
                self.scanner.section = String::from_utf8_lossy(&name[..name.len().min(40)]).into();
                return Ok(Some(self.scanner.section.to_lowercase()));
            }
        }
        Ok(None)
    }

    fn end_section(&mut self) -> Result<()> {
        let scanner = &mut self.scanner;
        scanner.seek_word()?;
        let (line, end) = (scanner.rest_of_line()?, format!("$End{}", scanner.section));
        // DOS ended a text with this byte.
        let line = line.strip_suffix(b"\x1a").unwrap_or(&line);
        match end.as_bytes().get(..line.len()) {
            Some(start) if !start.eq_ignore_ascii_case(line) => {}
            Some(start) if start.len() < end.len() => return Err(scanner.cut_short()),
            Some(_) => return Ok(()),
            None => {}
        }
        let line = quoted(line);
        Err(scanner.fault(format!(
            "{line} stands where {end} should; the section has more than its counts say"
        )))
    }

    /// Returns whether the version is 4.1.
    fn format(&mut self) -> Result<bool> {
        let scanner = &mut self.scanner;
        scanner.begin()?;
        let version = scanner.float("a version")?;
        if version != 4.1 && !(2.0..=2.2).contains(&version) {
            let advice = "save it with -format msh41 or -format msh22";
            return Err(scanner.fault(format!("the mesh has version {version}; {advice}")));
        }
        let (kind, size) = (scanner.written("0 or 1")?, scanner.written("the size of a number")?);
        scanner.end()?;
        let size = match (kind, size) {
            (0, _) => None,
            (1, 4 | 8) if version == 4.1 => Some(size as usize),
            (1, 8) => Some(4),
            _ => return Err(scanner.fault(format!("`{kind} {size}` is neither text nor binary"))),
        };
        if let Some(size) = size {
            scanner.binary = Some(Binary { is_big_endian: false, size });
            scanner.begin_binary()?;
            let is_big_endian = match scanner.bytes()? {
                [1, 0, 0, 0] => false,
                [0, 0, 0, 1] => true,
                _ => return Err(scanner.fault("the file says that it is binary, and is not")),
            };
            scanner.binary = Some(Binary { is_big_endian, size });
        }
        self.end_section().map(|()| version == 4.1)
    }

    /// A count that is text in any file, on a line of its own.
    fn written_count(&mut self, what: &str) -> Result<u64> {
        self.scanner.seek_word()?;
        self.scanner.written(what)
    }

    fn names(&mut self) -> Result<()> {
        for _ in 0..self.written_count("the number of names")? {
            let dims = self.written_count("a dimension")?;
            let tag = self.scanner.written("the number of a group")?;
            let (0..=3, Ok(tag)) = (dims, u32::try_from(tag)) else {
                return Err(self
                    .scanner
                    .fault(format!("there is no group {tag} of dimension {dims}")));
            };
            let name = String::from_utf8_lossy(&self.scanner.rest_of_line()?).into_owned();
            let unquoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
            let name = unquoted.unwrap_or(&name).into();
            self.keeper.contents.groups.names.insert((dims as usize, tag), name);
        }
        Ok(())
    }

    fn expect_nodes(&mut self, count: u64) -> Result<()> {
        self.within_limit(count, "nodes")?;
        self.keeper.contents.nodes = count;
        self.keeper.own_nodes = if count == 0 { 0..0 } else { (self.share.of_nodes)(count)? };
        Ok(())
    }

    fn expect_elements(&mut self, count: u64) -> Result<()> {
        self.within_limit(count, "elements")?;
        self.keeper.own_elements = (self.share.of_elements)(count);
        Ok(())
    }

    fn within_limit(&self, count: u64, what: &str) -> Result<()> {
        if count < MOST {
            return Ok(());
        }
        Err(self.scanner.fault(format!("a mesh has fewer than {MOST} {what}, not {count}")))
    }
}
