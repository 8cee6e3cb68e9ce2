//! The system that a command line names: a built-in problem or a file, and its right-hand side.

use std::cell::Cell;
use std::panic::Location;
use std::path::Path;

use kernweave_device::Float;
use rayon::prelude::*;

use super::output;
use crate::backend::comm::Call;
use crate::backend::disk::unreadable;
use crate::cli::systems::builtin::Builtin;
use crate::cli::systems::symmetry::Likeness;
use crate::cli::vector;
use crate::engine::store::{Need, Storage};
use crate::files::input;
use crate::files::market::Symmetry;
use crate::files::matrix::MatrixFile;
use crate::numerics::sparse::source::RowSource;
use crate::numerics::sparse::{open_square, read_own_rows};
use crate::{Error, Field, Format, Layout, Matrix, Result, World};

/// The rows of a built-in right-hand side that one thread computes at a time.
const PIECE: usize = 1 << 14;

/// More empty rows than this are a wrong size line, by which the vectors would be allocated.
const MOST_EMPTY_ROWS: u64 = 1 << 20;

/// A square matrix whose size is known, and of which nothing is stored yet.
pub(super) struct Problem {
    origin: Origin,
    pub layout: Layout,
    /// This rank's part of the b that came with the matrix, once that has been read.
    appended_rhs: Cell<Option<Vec<f64>>>,
}

enum Origin {
    Builtin(Builtin),
    File(MatrixFile),
}

/// The built-in problem of this name, unless it names a file.
pub(super) fn builtin(name: &Path) -> Result<Option<Builtin>> {
    match name.to_str().and_then(Builtin::parse) {
        Some(Err(_)) if name.exists() => Ok(None),
        parsed => parsed.transpose(),
    }
}

/// Adds the other things that the name of a missing file may have meant.
pub(super) fn with_builtins(mut error: Error) -> Error {
    if let Error::Read { path, cause, .. } = &mut error
        && !path.exists()
    {
        *cause += "; name a matrix file, or poisson:N, convdiff:N or hepta:N";
    }
    error
}

fn open_system(path: &Path) -> Result<MatrixFile> {
    let file @ MatrixFile { rows, stored, symmetry, .. } =
        open_square(path).map_err(with_builtins)?;
    let filled = stored.saturating_mul(if symmetry == Symmetry::General { 1 } else { 2 });
    if rows.saturating_sub(filled) > MOST_EMPTY_ROWS {
        let cause = format!(
            "the file declares {rows} rows and only {stored} entries, so the matrix is singular"
        );
        return Err(unreadable(path, cause));
    }
    Ok(file)
}

impl Problem {
    /// Reads no more than the header of a file. All ranks call this and the other methods together.
    pub fn open(world: &World, name: &Path) -> Result<Self> {
        let call = Call::new("reading a matrix", Location::caller());
        let comm = &world.0.machine().comm;
        let find = || {
            let builtin = builtin(name)?;
            if builtin.is_none() {
                name.metadata().map_err(|cause| with_builtins(unreadable(name, cause)))?;
            }
            Ok(builtin)
        };
        let origin = match comm.on_file(call, "reading", name, find)? {
            Some(builtin) => Origin::Builtin(builtin),
            None => Origin::File(input::read(comm, call, name, || open_system(name))?),
        };
        let rows = match &origin {
            Origin::Builtin(builtin) => builtin.rows(),
            Origin::File(file) => file.rows,
        };
        Ok(Self { origin, layout: world.layout(rows as usize)?, appended_rhs: Cell::new(None) })
    }

    pub fn builtin(&self) -> Option<Builtin> {
        if let Origin::Builtin(builtin) = self.origin { Some(builtin) } else { None }
    }

    /// The matrix and b, if they fit together with this many vectors in all.
    ///
    /// The size of a built-in problem is known at once. That of a file is known only when it has
    /// been read, since its header is a claim; until then the vectors alone must fit.
    pub fn system<T: Float>(
        &self,
        vectors: usize,
        format: Format,
        symmetric_for: Option<&str>,
        rhs: Option<&Path>,
    ) -> Result<(Matrix<T>, Field<T>)> {
        let (partition, ledger) = (&self.layout.partition, &self.layout.runtime.machine().ledger);
        let need = |vectors: usize| Need {
            name: format!("{vectors} vectors"),
            bytes: Storage::bytes(partition, vectors.saturating_mul(size_of::<T>()), 1),
        };
        let matrix = self.builtin().map(|builtin| {
            let rows = (0..partition.shards()).map(|shard| partition.box_of(shard).points());
            let bytes =
                rows.map(|rows| format.bytes_of_even_rows::<T>(rows, builtin.longest_row()));
            Need { name: "the matrix".into(), bytes: bytes.collect() }
        });
        ledger.check(&Vec::from_iter(matrix.into_iter().chain([need(vectors)])))?;
        // The matrix's first statement replaces an old record, which a bad file must leave alone.
        let given = rhs.map(|path| self.read_vector(path)).transpose()?;
        let rest = need(vectors - usize::from(given.is_some()));
        let a = self.build(format, symmetric_for, &[rest])?;
        let b = given.map_or_else(|| self.own_rhs(&a), Ok)?;
        Ok((a, b.named("b")))
    }

    /// If `symmetric_for` names a method, a nonsymmetric matrix is refused.
    fn build<T: Float>(
        &self,
        format: Format,
        symmetric_for: Option<&str>,
        beside: &[Need],
    ) -> Result<Matrix<T>> {
        let world = self.layout.world();
        let stored;
        let (source, suspect): (&dyn RowSource, _) = match &self.origin {
            Origin::Builtin(builtin) => (builtin, !matches!(builtin, Builtin::Poisson(_))),
            Origin::File(file) => {
                let read = || read_own_rows(&self.layout, file, Location::caller());
                let system = output::busy(&world, "reading the matrix".into(), read)?;
                self.appended_rhs.set(system.rhs);
                stored = system.rows;
                (&stored, file.symmetry != Symmetry::Symmetric)
            }
        };
        if let Some(method) = symmetric_for.filter(|_| suspect) {
            self.check_symmetry(method, source)?;
        }
        let build = || Matrix::from_source([&self.layout; 2], source, format, beside);
        output::busy(&world, "setting up the matrix".into(), build)
    }

    fn check_symmetry(&self, method: &str, source: &dyn RowSource) -> Result<()> {
        let call = Call::new("checking the symmetry", Location::caller());
        match Likeness::of(&self.layout, call, source)? {
            Likeness::Symmetric => Ok(()),
            Likeness::Nearly(entry) => {
                let warning = format!(
                    "warning: the matrix is only nearly symmetric: {entry}; if {method} does not \
                     converge, use --method bicgstab or gmres"
                );
                output::say_once(&self.layout.world(), &warning);
                Ok(())
            }
            Likeness::Nonsymmetric(entry) => Err(Error::Input(format!(
                "{method} needs a symmetric matrix, and {entry}; use --method bicgstab or gmres"
            ))),
        }
    }

    /// The b that comes with the matrix, or else A times ones.
    fn own_rhs<T: Float>(&self, a: &Matrix<T>) -> Result<Field<T>> {
        match (&self.origin, self.appended_rhs.take()) {
            (Origin::Builtin(builtin), _) => self.builtin_rhs(*builtin),
            (Origin::File(file), Some(values)) => self.narrowed(file.path(), values),
            (Origin::File(_), None) => self.row_sums(a),
        }
    }

    fn row_sums<T: Float>(&self, a: &Matrix<T>) -> Result<Field<T>> {
        let (mut b, ones) = (self.layout.zeros()?, self.layout.field(|_| T::ONE)?);
        a.apply(&mut b, &ones);
        let largest = crate::max(b.abs()).get()?;
        if !largest.is_finite() {
            return Err(Error::Input("the default b, A times ones, overflows; give --rhs".into()));
        } else if largest == T::ZERO {
            let note =
                "note: each row adds up to 0, so the default b is 0, and so is x; give --rhs";
            output::say_once(&self.layout.world(), note);
        }
        Ok(b)
    }

    fn builtin_rhs<T: Float>(&self, builtin: Builtin) -> Result<Field<T>> {
        let (b, machine) = (self.layout.zeros()?, self.layout.runtime.machine());
        let fill = |first: u64, b: &mut [T]| {
            let mut values = vec![0.0; b.len()];
            builtin.rhs(first..first + b.len() as u64, &mut values);
            b.iter_mut().zip(values).for_each(|(b, value)| *b = T::of(value));
        };
        let written =
            b.cell().stored(machine)?.write(machine, &self.layout.partition, |at, bytes| {
                let pieces = bytemuck::cast_slice_mut(bytes).par_chunks_mut(PIECE).enumerate();
                let fill = |(n, b)| fill(at.lo[2] as u64 + (n * PIECE) as u64, b);
                machine.cpu.pool().install(|| pieces.for_each(fill));
                Ok(())
            });
        agree(&self.layout.world(), written).map(|()| b)
    }

    pub fn read_vector<T: Float>(&self, path: &Path) -> Result<Field<T>> {
        let machine = self.layout.runtime.machine();
        let rows = self.layout.own_rows();
        let len = self.layout.points() as u64;
        let mut wide = vec![0.0; self.layout.own_range().len()];
        let read = || machine.cpu.pool().install(|| vector::read(path, len, rows, &mut wide));
        let call = Call::new("reading the right-hand side", Location::caller());
        if let Some(note) = input::read(&machine.comm, call, path, read)? {
            output::say_once(&self.layout.world(), &format!("note: {}: {note}", path.display()));
        }
        self.narrowed(path, wide)
    }

    /// A field of this rank's values from a file.
    fn narrowed<T: Float>(&self, path: &Path, wide: Vec<f64>) -> Result<Field<T>> {
        let machine = self.layout.runtime.machine();
        let own = self.layout.own_range();
        let narrowed = vector::narrow::<T>(path, own.start as u64, &wide);
        let values = agree(&self.layout.world(), narrowed)?;

        // Rounding all of b away would make x = 0 look like a solution.
        let largest = wide.into_iter().map(f64::abs).fold(0.0, f64::max);
        let call = Call::new("sizing the right-hand side", Location::caller());
        let largest = machine.comm.all_gather(call, &largest)?.into_iter().fold(0.0, f64::max);
        if largest < T::MIN_POSITIVE.to_f64() && T::of(largest).to_f64() != largest {
            let cause = format!("the largest value, {largest:e}, is too small for f32; use f64");
            return Err(unreadable(path, cause));
        }
        self.layout.field(|i| values[i - own.start])
    }
}

/// Gives all ranks the error of any.
#[track_caller]
pub(super) fn agree<R>(world: &World, mine: Result<R>) -> Result<R> {
    world.0.machine().comm.agree(Call::new("checking for errors", Location::caller()), mine)
}
