//! The sections of version 4.1, whose nodes and elements come in a block for each entity.

use rustc_hash::FxHashMap;

use super::Reader;
use super::contents::{Element, Kind};
use crate::error::Result;

/// The class of each entity, by its dimension and tag.
pub(super) type Entities = FxHashMap<(usize, i32), u32>;

impl Reader<'_> {
    /// The four numbers with which a section starts.
    fn head(&mut self) -> Result<[u64; 4]> {
        self.scanner.begin_binary()?;
        self.scanner.begin()?;
        let mut counts = [0; 4];
        counts
            .iter_mut()
            .try_for_each(|count| self.scanner.size("a count").map(|read| *count = read))?;
        self.scanner.end().map(|()| counts)
    }

    pub(super) fn entities(&mut self) -> Result<()> {
        for (dims, count) in self.head()?.into_iter().enumerate() {
            for _ in 0..count {
                let scanner = &mut self.scanner;
                scanner.begin()?;
                let tag = scanner.int("the number of an entity")?;
                for _ in 0..if dims == 0 { 3 } else { 6 } {
                    scanner.float("a coordinate")?;
                }
                // A sign says that the entity is turned round in the group.
                let groups = 0..scanner.size("the count of physical groups")?;
                let groups = groups.map(|_| scanner.int("a physical group").map(i32::unsigned_abs));
                let groups = groups.collect::<Result<Vec<_>>>()?;
                for _ in 0..if dims == 0 { 0 } else { scanner.size("the count of its sides")? } {
                    scanner.int("the number of an entity")?;
                }
                scanner.end()?;
                self.entities
                    .insert((dims, tag), self.keeper.contents.groups.class_of(dims, &groups));
            }
        }
        Ok(())
    }

    /// The three numbers that describe a block, and its count, which is taken from what is `left`.
    fn block(&mut self, left: &mut u64) -> Result<([i32; 3], u64)> {
        let scanner = &mut self.scanner;
        scanner.begin()?;
        let dims = scanner.int("the dimension of a block")?;
        let head =
            [dims, scanner.int("the number of an entity")?, scanner.int("the kind of a block")?];
        let count = scanner.size("the count of a block")?;
        scanner.end()?;
        if !(0..=3).contains(&dims) {
            return Err(scanner.fault(format!("a block has the dimension {dims}")));
        }
        let too_many =
            || scanner.fault(format!("a block has {count}, and the section's count leaves {left}"));
        *left = left.checked_sub(count).ok_or_else(too_many)?;
        Ok((head, count))
    }

    fn require_none_left(&self, left: u64) -> Result<()> {
        if left == 0 {
            return Ok(());
        }
        Err(self
            .scanner
            .fault(format!("the blocks have {left} fewer than the section's count says")))
    }

    pub(super) fn blocks_of_nodes(&mut self) -> Result<()> {
        let [blocks, mut left, ..] = self.head()?;
        self.expect_nodes(left)?;
        for _ in 0..blocks {
            let ([dims, _, is_parametric], count) = self.block(&mut left)?;
            let Self { scanner, keeper, .. } = self;
            for _ in 0..count {
                scanner.begin()?;
                keeper.tag(scanner.size("the number of a node")?, scanner)?;
            }
            for _ in 0..count {
                scanner.begin()?;
                keeper.read_position(scanner)?;
                for _ in 0..if is_parametric == 0 { 0 } else { dims } {
                    scanner.float("a parametric coordinate")?;
                }
                scanner.end()?;
            }
        }
        self.require_none_left(left)
    }

    pub(super) fn blocks_of_elements(&mut self) -> Result<()> {
        let [blocks, all, ..] = self.head()?;
        self.expect_elements(all)?;
        let mut left = all;
        for _ in 0..blocks {
            let first = all - left;
            let ([_, entity, kind], count) = self.block(&mut left)?;
            let Self { scanner, keeper, entities, .. } = self;
            let kind = Kind::of(kind, scanner)?;
            let class = entities.get(&(kind.dims, entity)).copied();
            let class = class.unwrap_or_else(|| keeper.contents.groups.class_of(kind.dims, &[]));
            for place in first..first + count {
                scanner.begin()?;
                let element = keeper.read_element(
                    scanner.size("the number of an element")?,
                    kind,
                    scanner,
                )?;
                keeper.keep(place, kind, Element { class, ..element });
            }
        }
        self.require_none_left(left)
    }
}
