//! The residual history of a solve, as a table or as a plot.

use std::path::Path;

use crate::backend::disk::atomic;
use crate::error::{Error, Result};
use crate::files::{has_extension, picture};

/// Fails unless the name asks for a known format, which is better learnt before a solve.
pub(crate) fn check_name(path: &Path) -> Result<()> {
    if has_extension(path, "csv") || has_extension(path, "png") {
        return Ok(());
    }
    Err(Error::Input(format!("{}: the name of a history must end in .csv or .png", path.display())))
}

/// Writes the relative residuals of iterations 0, 1, 2 and so on. Only a plot shows the `title`
/// and the `tolerance`.
pub(crate) fn write(path: &Path, title: &str, residuals: &[f64], tolerance: f64) -> Result<()> {
    check_name(path)?;
    if has_extension(path, "png") {
        return picture::write_convergence(path, title, residuals, tolerance);
    }
    let mut table = String::from("iteration,relative_residual\n");
    table.extend(residuals.iter().enumerate().map(|(n, residual)| format!("{n},{residual:e}\n")));
    atomic::write_whole(path, table.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::samples::file;

    #[test]
    fn a_table_has_a_line_an_iteration_with_all_digits() {
        let path = file(".csv", "");
        write(&path, "cg", &[1.0, 0.1 + 0.2], 1e-8).unwrap();
        let expected = "iteration,relative_residual\n0,1e0\n1,3.0000000000000004e-1\n";
        assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
        assert!(
            write(&file(".txt", ""), "cg", &[], 1e-8).unwrap_err().to_string().contains(".csv")
        );
    }

    #[test]
    fn every_ending_of_a_solve_can_be_plotted() {
        for residuals in [&[][..], &[0.0], &[1.0, 0.0], &[1.0, 1e300, f64::INFINITY, f64::NAN]] {
            let path = file(".png", "");
            write(&path, "cg", residuals, 0.0).unwrap();
            let bytes = std::io::Cursor::new(std::fs::read(&path).unwrap());
            assert!(png::Decoder::new(bytes).read_info().is_ok(), "{residuals:?}");
        }
    }
}
