//! Checkpoints across cuts, versions and damage.

use std::io::{Read, Write};
use std::path::Path;

use proptest::prelude::*;

use super::archive::{Member, directory};
use super::*;
use crate::backend::disk::atomic::write_whole;
use crate::error::Result;
use crate::files::array::Region;
use crate::files::npy::head;
use crate::files::samples::{cut_shapes, file, mutated, octants, positions, seeded};

/// What `save` gave for `SHAPE` when version 1 was new. Never write it again.
const VERSION_1: &[u8] = include_bytes!("../../../tests/grids/version_1.npz");
const SHAPE: [u64; 3] = [2, 3, 4];

/// Eight writers save `u`, which holds its positions, and the first also saves `ids`.
fn save(path: &Path, shape: [u64; 3], cut: [u64; 3]) -> Result<()> {
    let arrays = [Array::of::<f64>("u", &shape), Array::of::<u32>("ids", &[2])];
    let model = Value::Text("wärme".into());
    let scalars = [("t", Value::Float(0.1)), ("steps", Value::Integer(-7)), ("model", model)];
    let outline = Outline::new(path, &arrays, &scalars.map(|(name, value)| (name.into(), value)))?;
    let places = Vec::from_iter(outline.arrays().map(|(_, bytes)| bytes));
    let mut file = vec![0; outline.len() as usize];
    let mut put =
        |offset: u64, bytes: &[u8]| file[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    let mut tallies = Vec::new();
    for region in octants(shape, cut) {
        let mut tally = Tally::default();
        for position in positions(&region) {
            let offset = 8 * position as u64;
            put(places[0].start + offset, &position.to_le_bytes());
            tally.add_run("u", places[0].end - places[0].start, offset, &position.to_le_bytes());
        }
        tallies.push(tally);
    }
    let ids = bytemuck::cast_slice(&[5u32, 6]);
    put(places[1].start, ids);
    tallies[0].add_run("ids", 8, 0, ids);
    outline.seal(path, &tallies)?.iter().for_each(|(offset, bytes)| put(*offset, bytes));
    write_whole(path, &file)
}

/// Reads as one process for each region, and says whether all is as `save` wrote it.
fn load(path: &Path, regions: &[Region]) -> Result<bool> {
    let (mut first, mut ids) = (Checkpoint::open(path)?, [0u32; 2]);
    first.check::<u32>("ids", &[2])?;
    first.read("ids", &Region::whole(&[2]), &mut ids)?;
    let scalars = (first.number::<f64>("t")?, first.integer("steps")?, first.text("model")?);
    let mut same = ids == [5, 6] && scalars == (0.1, -7, "wärme");
    let mut tallies = vec![first.tally()];
    for region in regions {
        let (mut checkpoint, mut u) =
            (Checkpoint::open(path)?, vec![0.0; region.points() as usize]);
        checkpoint.check::<f64>("u", &region.shape)?;
        checkpoint.read("u", region, &mut u)?;
        same &= u == positions(region);
        tallies.push(checkpoint.tally());
    }
    first.verify(&tallies).map(|()| same)
}

fn load_bytes(bytes: &[u8]) -> Result<bool> {
    load(&file(".npz", bytes), &[Region::whole(&SHAPE)])
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, why: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(why), "{message}");
}

#[test]
fn version_1_still_opens() {
    assert_eq!(load_bytes(VERSION_1), Ok(true));
}

#[test]
fn no_damaged_byte_and_no_lost_end_goes_unnoticed() {
    for at in 0..VERSION_1.len() {
        let mut bytes = VERSION_1.to_vec();
        bytes[at] ^= 1 << (at % 8);
        assert_ne!(load_bytes(&bytes), Ok(false), "byte {at}");
        assert_fails(load_bytes(&VERSION_1[..at]), "cut short");
    }
    let mut bytes = VERSION_1.to_vec();
    let at = bytes.windows(8).position(|value| value == 23f64.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    assert_fails(load_bytes(&bytes), "damaged in `u`: the checksum is wrong");
}

#[test]
fn a_checkpoint_of_another_run_is_refused_with_the_difference() {
    let path = file(".npz", VERSION_1);
    let checkpoint = Checkpoint::open(&path).unwrap();
    assert_fails(checkpoint.check::<f64>("v", &SHAPE), r#"no array `v`, only ["ids", "u"]"#);
    assert_fails(checkpoint.check::<f32>("u", &SHAPE), "needs (2, 3, 4) of f32");
    assert_fails(checkpoint.check::<f64>("u", &[6, 4]), "needs (6, 4) of");
    assert_fails(checkpoint.check::<u32>("ids", &[1, 2]), "needs (1, 2) of");
    assert_fails(checkpoint.integer("t"), "not an integer");
    assert_fails(load(&path, &octants(SHAPE, [1, 1, 1])[1..]), "cover 184 bytes of 192");
}

#[test]
fn other_archives_and_later_versions_are_refused() {
    let archive = |name: &str| {
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&[head(Dtype::of::<i64>(), &[]), 2i64.to_le_bytes().into()].concat())
            .unwrap();
        zip.finish().unwrap().into_inner()
    };
    assert_fails(load_bytes(&archive("u.npy")), "not a checkpoint");
    assert_fails(load_bytes(&archive("kernweave_format.npy")), "format version 2");
}

#[test]
fn a_checkpoint_with_a_gap_or_a_bad_name_is_refused() {
    let path = Path::new("run");
    let u = [Array::of::<f64>("u", &[3])];
    let mut tally = Tally::default();
    tally.add_run("u", 24, 0, &[1; 16]);
    assert_fails(Outline::new(path, &u, &[]).unwrap().seal(path, &[tally]), "cover 16 bytes of 24");
    assert_fails(Outline::new(path, &u, &[("u".into(), Value::Integer(1))]), "used twice");
    assert_fails(Outline::new(path, &u, &[("a/b".into(), Value::Integer(1))]), "cannot be a name");
}

#[test]
fn the_bytes_are_still_those_of_version_1() {
    let path = file(".npz", "");
    save(&path, SHAPE, [1, 2, 1]).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), VERSION_1);
}

#[test]
fn members_may_be_larger_than_4_gib_and_lie_beyond_it() {
    use std::os::unix::fs::FileExt;
    // The large member is a hole in the file, so it takes no space.
    let large = Member { name: "large".into(), offset: 0, len: 5 << 30, crc: 0 };
    let offset = large.local_header().len() as u64 + large.len;
    let small = Member { name: "small".into(), offset, len: 2, crc: crc32fast::hash(b"ok") };
    let (start, middle) = (large.local_header(), [small.local_header(), b"ok".into()].concat());
    let end = directory(&[large, small], offset + middle.len() as u64);
    let sparse = tempfile::tempfile().unwrap();
    sparse.write_all_at(&start, 0).unwrap();
    sparse.write_all_at(&[middle, end].concat(), offset).unwrap();
    let mut zip = zip::ZipArchive::new(sparse).unwrap();
    assert_eq!(zip.by_name("large").unwrap().size(), 5 << 30);
    assert_eq!(std::io::read_to_string(zip.by_name("small").unwrap()).unwrap(), "ok");
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn any_cut_reads_what_any_other_wrote((shape, cut) in cut_shapes(), other: [u64; 3]) {
        let path = file(".npz", "");
        save(&path, shape, cut).unwrap();
        let other = [0, 1, 2].map(|axis| other[axis] % (shape[axis] + 1));
        prop_assert_eq!(load(&path, &octants(shape, other)), Ok(true));
        // The zip crate computes each checksum in one piece.
        let mut zip = zip::ZipArchive::new(std::fs::File::open(&path).unwrap()).unwrap();
        for index in 0..zip.len() {
            prop_assert!(zip.by_index(index).unwrap().read_to_end(&mut Vec::new()).is_ok());
        }
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_mutated_checkpoint_never_gives_other_values(bytes in mutated(VERSION_1.into())) {
        prop_assert_ne!(load_bytes(&bytes), Ok(false));
    }
}
