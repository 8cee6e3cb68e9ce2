//! What the reader makes of good, odd and broken files.

use std::fmt::Write as _;
use std::io::Write as _;

use flate2::write::GzEncoder;
use proptest::prelude::*;

use super::*;
use crate::cli::systems::structure::Structure;
use crate::error::Error;
use crate::files::matrix::MatrixFile;
use crate::files::samples::{file, mutated, public_matrix, seeded};
use crate::files::text::MAX_LINE;
use crate::numerics::sparse::source::RowSource;
use crate::numerics::sparse::triplets::LocalRows;

const GENERAL: &str = "%%MatrixMarket matrix coordinate real general\n";

fn entries_of(market: &Market) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    market.read(0..0, |batch| {
        entries.extend_from_slice(batch);
        Ok(())
    })?;
    Ok(entries)
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Entry>> {
    entries_of(&Market::open(file(".mtx", bytes))?)
}

/// The whole matrix, row by row.
fn matrix(text: impl AsRef<[u8]>) -> Result<Vec<Entry>> {
    let market = MatrixFile::open(file(".mtx", text))?;
    let rows = 0..market.rows;
    let mut entries = Vec::new();
    LocalRows::read(&market, rows.clone())?.for_each_filled_row(rows, &mut |i, js, values| {
        entries.extend(js.iter().zip(values).map(|(&j, &value)| (i, j, value)));
    });
    Ok(entries)
}

fn structure(path: &Path) -> Result<Structure> {
    let market @ MatrixFile { rows, cols, .. } = MatrixFile::open(path)?;
    Ok(Structure::of(&LocalRows::read(&market, 0..rows)?, rows, cols))
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, at: Option<u64>, why: &str) {
    match read(bytes) {
        Err(Error::Read { line, cause, .. }) if line == at && cause.contains(why) => {}
        other => panic!("expected `{why}` at {at:?}, got {:?}", other.map(|read| read.len())),
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A diagonal matrix that fills many blocks. Entry `i`, from 1, is `i` and stands in line `i + 2`.
fn long_file(declared: u64, given: u64) -> String {
    let mut text = format!("{GENERAL}{given} {given} {declared}\n");
    (1..=given).for_each(|i| writeln!(text, "{i} {i} {i}").unwrap());
    text
}

#[test]
fn the_habits_of_editors_and_programs_change_nothing() {
    let plain = format!("{GENERAL}2 3 2\n1 3 0.5\n2 1 -2\n");
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; _] = [
        plain.replace('\n', "\r\n").into(),
        plain.replace('\n', "\r% note\r").into(),
        plain.replace(' ', " \t ").into(),
        plain.replace(' ', "\u{a0}").into(),
        plain.replace('\n', " \n\n% note\n").into(),
        plain.replace("1 3 ", "1.000e+00 3.000e+00 ").into(),
        plain.to_uppercase().into(),
        plain.trim_end().into(),
        format!("\u{feff}{plain}").into(),
        utf16,
        [GENERAL.as_bytes(), b"% M\xfcller \xff\0\n", &plain.as_bytes()[GENERAL.len()..]].concat(),
        [gzip(&plain.as_bytes()[..50]), gzip(&plain.as_bytes()[50..])].concat(),
    ];
    for bytes in variants {
        assert_eq!(read(&bytes), Ok(vec![(0, 2, 0.5), (1, 0, -2.0)]), "{}", bytes.escape_ascii());
    }
}

#[test]
fn either_triangle_is_mirrored() {
    let text = "%%MatrixMarket matrix coordinate integer symmetric\n3 3 3\n1 1 4\n2 1 5\n2 3 6\n";
    let expected = vec![(0, 0, 4.0), (0, 1, 5.0), (1, 0, 5.0), (1, 2, 6.0), (2, 1, 6.0)];
    assert_eq!(matrix(text), Ok(expected));
    let text = "%%MatrixMarket matrix coordinate pattern skew-symmetric\n2 2 1\n1 2\n";
    assert_eq!(matrix(text), Ok(vec![(0, 1, 1.0), (1, 0, -1.0)]));
}

#[test]
fn arrays_go_down_the_columns() {
    let array = |rest| matrix(format!("%%MatrixMarket matrix array real {rest}")).unwrap();
    let square = [(0, 0, 1.0), (0, 1, 2.0), (1, 0, 2.0), (1, 1, 3.0)];
    assert_eq!(array("general\n2 2\n1\n2\n2\n3\n"), square);
    assert_eq!(array("symmetric\n2 2\n1\n2\n3\n"), square);
    assert_eq!(array("skew-symmetric\n2 2\n7\n"), [(0, 1, -7.0), (1, 0, 7.0)]);
}

#[test]
fn a_broken_entry_gets_its_line_and_cause() {
    let faults = [
        ("2 2", "the value is missing"),
        ("2 2 NaN", "`NaN` is not finite"),
        ("2 2 -inf", "`-inf` is not finite"),
        ("2 2 1D999", "too large for f64"),
        ("2 2 1,5", "decimal point"),
        ("2 2 1 0", "but `0` follows"),
        ("0 2 1", "indices start at 1"),
        ("2 3 1", "(2, 3) in a 2 x 2 matrix"),
        ("1.5 2 1", "not a whole number"),
        ("-1 2 1", "negative"),
        ("18446744073709551617 1 1", "too large"),
    ];
    for (entry, why) in faults {
        assert_refused(format!("{GENERAL}%\n2 2 2\n1 1 1\n\n{entry}\n"), Some(6), why);
    }
}

#[test]
fn a_broken_header_gets_its_line_and_cause() {
    assert_refused("", None, "empty");
    assert_refused("1 1 1\n", Some(1), "not a Matrix Market file");
    let faults = [
        ("coordinate complex general\n", 1, "complex"),
        ("coordinate real\n", 1, "names no symmetry"),
        ("array pattern general\n", 1, "cannot be a pattern"),
        ("coordinate real general\n% only this\n", 3, "size line is missing"),
        ("coordinate real general\n2 2\n", 2, "number of entries is missing"),
        ("coordinate real general\n1 1125899906842625 0\n", 2, "limit of 2^50"),
        ("array real general\n9999999999 9999999999\n", 2, "more than 2^64"),
        ("coordinate real symmetric\n2 3 0\n", 2, "square"),
        ("coordinate real skew-symmetric\n2 2 1\n1 1 1\n", 3, "must be 0"),
    ];
    for (rest, line, why) in faults {
        assert_refused(format!("%%MatrixMarket matrix {rest}"), Some(line), why);
    }
}

#[test]
fn an_archive_or_another_format_is_told_what_to_do() {
    let message = |suffix, bytes| Market::open(file(suffix, bytes)).err().unwrap().to_string();
    assert!(message(".tar.gz", gzip(b"a/a.mtx\0\0")).contains("unpack it"));
    assert!(message(".CSV", b"1,0\n0,1\n".into()).contains("scipy.io.mmwrite"));
    let zeros = message(".bin", vec![0; 2 * MAX_LINE]);
    assert!(zeros.contains("binary, but a matrix must be Matrix Market text"), "{zeros}");
}

#[test]
fn any_range_of_amgxs_right_hand_side_is_read_with_or_without_its_length() {
    let with = |options, rest, rows| {
        let text = format!("{GENERAL}%%AMGX {options}\n3 3 1\n{rest}");
        Market::open(file(".mtx", text))?.read(rows, |entries| {
            assert!(entries.iter().all(|&entry| entry == (0, 1, 9.0)));
            Ok(())
        })
    };
    for (options, rest) in [
        ("rhs", "1 2 9\n3\n7\n6\n"),
        ("1 1 sorted rhs", "1 2 9\n3\n3\n7\n6\n"),
        ("rhs solution base0", "0 1 9\n3\n7\n6\n0\n0\n0\n"),
        ("rhs solution", "1 2 9\n3\n3\n7\n6\n3\n0\n0\n0\n"),
    ] {
        for rows in [0..3, 1..2, 3..3] {
            let expected = [3.0, 7.0, 6.0][rows.start as usize..rows.end as usize].to_vec();
            assert_eq!(with(options, rest, rows), Ok(Some(expected)), "{options}");
        }
    }
    assert_eq!(with("solution", "1 2 9\n3\n7\n6\n", 0..3), Ok(None));
    for (options, rest, why) in [
        ("rhs", "1 2 9\n3\n7\n", "declares 3 values after the entries, and the file holds 2"),
        ("rhs", "1 2 9\n1\n3\n7\n6\n", "holds 4"),
        ("rhs", "3\n7\n6\n", "line 4: a lone value"),
        ("rhs", "1 2 9\n1 2 9\n", "line 5: more entries than declared"),
        ("diagonal", "1 2 9\n3\n7\n6\n", "line 2: AMGX's separate `diagonal`"),
    ] {
        let message = with(options, rest, 0..3).unwrap_err().to_string();
        assert!(message.contains(why), "{message}");
    }
}

#[test]
fn lines_are_counted_alike_with_every_ending_wherever_the_blocks_end() {
    for (ending, shift) in ["\r\n", "\r"].into_iter().flat_map(|it| (0..20).map(move |n| (it, n))) {
        let text = long_file(20_000, 20_000).replace(" 19999\n", " x\n");
        let text = " ".repeat(shift) + &text.replace('\n', ending);
        assert_refused(text, Some(20_001), "`x`");
    }
}

#[test]
fn a_place_in_both_triangles_under_a_symmetric_banner_is_refused_and_not_doubled() {
    let with = |rest| matrix(format!("%%MatrixMarket matrix coordinate real {rest}"));
    for rest in [
        "symmetric\n3 3 3\n1 1 4\n1 2 -1\n2 1 -1\n",
        "symmetric\n3 3 2\n1 2 -0.3\n2 1 -0.29999999999999993\n",
        "symmetric\n3 3 3\n3 1 1e-20\n1 2 -1\n2 1 -1\n",
        "skew-symmetric\n3 3 2\n2 1 1\n1 2 -1\n",
    ] {
        let message = with(rest).unwrap_err().to_string();
        assert!(message.contains("both triangles are given, as (1, 2) and (2, 1)"), "{message}");
    }
    let zeros_above = "symmetric\n2 2 3\n1 2 0\n2 1 3\n2 1 4\n";
    assert_eq!(with(zeros_above), Ok(vec![(0, 1, 7.0), (1, 0, 7.0)]));
}

#[test]
fn a_pass_over_many_blocks_keeps_the_order_of_the_file() {
    // The blanks make it longer than one round of blocks.
    let text = long_file(300_000, 300_000).replace('\n', &format!("{:40}\n", ""));
    let path = file(".mtx.gz", gzip(text.as_bytes()));
    let market = Market::open(&path).unwrap();
    let expected: Vec<Entry> = (0..300_000).map(|i| (i, i, (i + 1) as f64)).collect();
    assert!(entries_of(&market).unwrap() == expected);
}

#[test]
fn the_first_fault_of_a_long_file_is_the_one_reported() {
    let text = long_file(200_000, 200_000).replace(" 150000\n", " x\n").replace("0001\n", "y\n");
    assert_refused(text, Some(10_003), "`1y`");
    assert_refused(long_file(150_000, 200_000), Some(150_003), "more entries than declared");
    assert_refused(long_file(200_001, 200_000), None, "declares 200001 entries and holds 200000");
}

#[test]
fn a_line_may_be_as_long_as_the_limit_and_no_longer() {
    let with_comment = |len| format!("{}{}\n", long_file(20_000, 20_000), "%".repeat(len));
    assert_eq!(read(with_comment(MAX_LINE)).unwrap().len(), 20_000);
    assert_refused(with_comment(MAX_LINE + 1), Some(20_003), "longer than the limit");
}

#[test]
fn gzip_that_is_cut_or_fails_its_checksum_is_refused() {
    let mut bytes = gzip(long_file(50_000, 50_000).as_bytes());
    assert_refused(&bytes[..bytes.len() / 2], None, "gzip");
    *bytes.iter_mut().nth_back(5).unwrap() ^= 1;
    assert_refused(bytes, None, "gzip");
}

#[test]
fn giant_claims_cost_neither_memory_nor_time() {
    assert_refused(include_bytes!("../../../tests/cases/giant_count.mtx"), None, "holds 3");
    let n = 1u64 << 50;
    let found = structure(&file(".mtx", format!("{GENERAL}{n} {n} 2\n1 1 3\n{n} 1 4\n"))).unwrap();
    assert_eq!((found.entries, found.frobenius, found.lower_bandwidth), (2, 5.0, n - 1));
}

fn table(name: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(public_matrix(name)).unwrap();
    let rows = text.lines().skip(1).map(|line| line.split('\t').map(String::from).collect());
    let rows: Vec<_> = rows.collect();
    assert!(!rows.is_empty());
    rows
}

#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn other_projects_format_files_are_read_or_refused_as_expected() {
    for row in table("format/expected.tsv") {
        let (name, path) = (&row[0], public_matrix(&format!("format/{}", row[0])));
        match (row[1].as_str(), structure(&path)) {
            ("refuse", Err(Error::Read { cause, line: Some(_), .. })) => {
                assert!(cause.contains(&row[7]), "{name}: {cause}");
            }
            ("read", Ok(found)) => {
                let counts = [found.rows, found.cols, found.entries].map(|n| n.to_string());
                assert_eq!(counts, row[2..5], "{name}");
                for (found, expected) in [(found.sum, &row[5]), (found.frobenius, &row[6])] {
                    let expected: f64 = expected.parse().unwrap();
                    assert!((found - expected).abs() <= 1e-14 * expected.abs(), "{name}: {found}");
                }
            }
            (verdict, found) => panic!("{name}: expected to {verdict}, got {found:?}"),
        }
    }
}

#[test]
#[cfg_attr(not(matrices), ignore = "needs KERNWEAVE_MATRICES")]
fn public_matrices_have_the_size_and_symmetry_that_scipy_finds() {
    let mut rows = table("reference.tsv");
    rows.dedup_by(|a, b| a[0] == b[0]);
    for row in rows {
        let found = structure(&public_matrix(&row[0])).unwrap();
        assert_eq!([found.rows, found.entries].map(|n| n.to_string()), row[1..3], "{}", row[0]);
        assert_eq!(found.is_symmetric(), row[3] != "nonsymmetric", "{row:?}: {found:?}");
    }
}

fn mutated_files() -> impl Strategy<Value = Vec<u8>> {
    let originals = [
        "coordinate real general\n% note\n3 4 3\n1 1 1.5e0\n3 4 -2D+1\n1 1 .5\n",
        "coordinate pattern symmetric\n3 3 3\n1 1\n3 1\n3 2\n",
        "array real skew-symmetric\n3 3\n1\n2\n3\n",
        "coordinate real general\n%%AMGX rhs base0\n2 2 1\n0 1 4\n2\n1\n3\n",
        "array integer general\n2 1\n1\n2",
    ];
    let plain = originals.map(|rest| format!("%%MatrixMarket matrix {rest}").into_bytes());
    let all: Vec<_> = plain.iter().cloned().chain([gzip(&plain[0])]).collect();
    prop::sample::select(all).prop_flat_map(mutated)
}

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn a_mutated_file_is_refused_or_gives_finite_entries_inside_its_size(bytes in mutated_files()) {
        let path = file(".mtx", bytes);
        match Market::open(&path).and_then(|market| Ok((market.header, entries_of(&market)?))) {
            Ok((Header { rows, cols, .. }, entries)) => {
                prop_assert!(entries.iter().all(|&(i, j, v)| i < rows && j < cols && v.is_finite()));
                let stored = structure(&path).map_or(0, |found| found.entries);
                prop_assert!(stored <= 2 * entries.len() as u64);
            }
            Err(error) => prop_assert_eq!(error.exit_code(), 2),
        }
    }

    /// Numbers near the end of the text are left to the general parser.
    #[test]
    fn the_fast_parser_reads_a_mutated_file_as_the_general_one_does(
        entries in mutated(b"3 1 -1.2345678901234567e-05\n2 2 .5\n1 3 12E+2\n".into()),
    ) {
        let outcome = |blanks| {
            read([GENERAL.as_bytes(), b"3 3 3\n", &entries, b"\n", &b" ".repeat(blanks)].concat())
                .map_err(|error| error.to_string().split_once(".mtx").map(|it| it.1.to_owned()))
        };
        prop_assert_eq!(outcome(64), outcome(0));
    }
}
