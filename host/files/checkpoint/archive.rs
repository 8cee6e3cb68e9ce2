//! The records of a zip file whose members are stored as they are, at places known in advance.
//!
//! Zip libraries write members as streams, which many processes cannot share. Sizes and offsets
//! are always in the 64-bit form, so that small files take the same path as those above 4 GiB.

/// A member of the archive.
pub(super) struct Member {
    pub(super) name: String,
    /// Where its local header starts.
    pub(super) offset: u64,
    pub(super) len: u64,
    pub(super) crc: u32,
}

/// Version 4.5 of the format brought 64-bit sizes.
const ZIP64: u64 = 45;

/// In a field of 32 bits or fewer: the value is in the 64-bit record.
const ELSEWHERE: u64 = u64::MAX;

/// Pairs of a width in bytes and a value, in little-endian order.
fn record(fields: &[(usize, u64)]) -> Vec<u8> {
    fields.iter().flat_map(|&(width, value)| value.to_le_bytes().into_iter().take(width)).collect()
}

impl Member {
    /// What precedes the member's bytes.
    pub(super) fn local_header(&self) -> Vec<u8> {
        let sizes = record(&[(2, 1), (2, 16), (8, self.len), (8, self.len)]);
        [b"PK\x03\x04", &self.description(&sizes)[..], self.name.as_bytes(), &sizes].concat()
    }

    fn directory_entry(&self) -> Vec<u8> {
        let sizes = record(&[(2, 1), (2, 24), (8, self.len), (8, self.len), (8, self.offset)]);
        let made_by = record(&[(2, ZIP64)]);
        // No comment, the first disk, no attributes, and the offset.
        let rest = record(&[(2, 0), (2, 0), (6, 0), (4, ELSEWHERE)]);
        let name = self.name.as_bytes();
        [b"PK\x01\x02", &made_by[..], &self.description(&sizes), &rest, name, &sizes].concat()
    }

    /// The fields that both headers have. The date is fixed, so equal states give equal files.
    fn description(&self, extra: &[u8]) -> Vec<u8> {
        let (utf8_names, stored, midnight, first_of_1980) = (1 << 11, 0, 0, 0x21);
        let form = [(2, ZIP64), (2, utf8_names), (2, stored), (2, midnight), (2, first_of_1980)];
        let content = [(4, self.crc.into()), (4, ELSEWHERE), (4, ELSEWHERE)];
        let lens = [(2, self.name.len() as u64), (2, extra.len() as u64)];
        record(&[&form[..], &content, &lens].concat())
    }
}

/// What follows the last member, which ends at `offset`.
pub(super) fn directory(members: &[Member], offset: u64) -> Vec<u8> {
    let mut bytes: Vec<u8> = members.iter().flat_map(Member::directory_entry).collect();
    let (count, len) = (members.len() as u64, bytes.len() as u64);
    bytes.extend(b"PK\x06\x06");
    bytes.extend(record(&[(8, 44), (2, ZIP64), (2, ZIP64), (4, 0), (4, 0)]));
    bytes.extend(record(&[(8, count), (8, count), (8, len), (8, offset)]));
    bytes.extend(b"PK\x06\x07");
    bytes.extend(record(&[(4, 0), (8, offset + len), (4, 1)]));
    bytes.extend(b"PK\x05\x06");
    bytes.extend(record(&[(4, 0), (4, ELSEWHERE), (4, ELSEWHERE), (4, ELSEWHERE), (2, 0)]));
    bytes
}
