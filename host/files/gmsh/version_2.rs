//! The sections of version 2.2, which has an element once for each of its physical groups.

use super::Reader;
use super::contents::{Element, Kind};
use crate::error::Result;

/// An element that the next lines may repeat for other groups.
struct Pending {
    place: u64,
    kind: Kind,
    element: Element,
}

impl Reader<'_> {
    fn count_of_list(&mut self) -> Result<u64> {
        let count = self.written_count("a count")?;
        self.scanner.end()?;
        self.scanner.begin_binary().map(|()| count)
    }

    pub(super) fn list_of_nodes(&mut self) -> Result<()> {
        let count = self.count_of_list()?;
        self.expect_nodes(count)?;
        let Self { scanner, keeper, .. } = self;
        for _ in 0..count {
            scanner.begin()?;
            keeper.tag(scanner.size("the number of a node")?, scanner)?;
            keeper.read_position(scanner)?;
            scanner.end()?;
        }
        Ok(())
    }

    pub(super) fn list_of_elements(&mut self) -> Result<()> {
        let count = self.count_of_list()?;
        self.expect_elements(count)?;
        let (mut pending, mut groups) = (None::<Pending>, Vec::new());
        // In a binary file, the type and the count of tags stand once for several elements.
        let (mut kind, mut tags, mut alike) = (Kind { dims: 0, count: 1 }, 0, 0);
        for place in 0..count {
            let Self { scanner, keeper, .. } = self;
            scanner.begin()?;
            while scanner.binary.is_some() && alike == 0 {
                kind = Kind::of(scanner.int("")?, scanner)?;
                (alike, tags) = (scanner.size("")?, scanner.size("")?);
            }
            let tag = scanner.size("the number of an element")?;
            if scanner.binary.is_none() {
                kind = Kind::of(scanner.int("the type of an element")?, scanner)?;
                tags = scanner.size("the count of tags")?;
            }
            alike = alike.saturating_sub(1);
            let mut group = 0;
            for number in 0..tags {
                let value = scanner.int("a tag")?;
                group = if number == 0 { value.unsigned_abs() } else { group };
            }
            let element = keeper.read_element(tag, kind, scanner)?;
            if !pending.as_ref().is_some_and(|before| before.is_repeated_by(kind, &element)) {
                self.keep(pending.replace(Pending { place, kind, element }), &mut groups);
            }
            groups.extend((group > 0).then_some(group));
        }
        self.keep(pending, &mut groups);
        Ok(())
    }

    fn keep(&mut self, pending: Option<Pending>, groups: &mut Vec<u32>) {
        if let Some(Pending { place, kind, element }) = pending {
            let class = self.keeper.contents.groups.class_of(kind.dims, groups);
            self.keeper.keep(place, kind, Element { class, ..element });
        }
        groups.clear();
    }
}

impl Pending {
    /// A group may hold the element turned round.
    #[inline]
    fn is_repeated_by(&self, kind: Kind, other: &Element) -> bool {
        kind == self.kind
            && other.corners().iter().all(|node| self.element.corners().contains(node))
    }
}
