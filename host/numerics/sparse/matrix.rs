//! A sparse matrix, spread by rows over the shards of a layout.

use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{Location, RefUnwindSafe};
use std::rc::Rc;

use kernweave_device::abi::{self, Words};
use kernweave_device::{Float, Row};

use super::assemble::{Assembled, check_layout};
use super::profile::Profile;
use super::source::RowSource;
use super::{Entries, Format};
use crate::api::field::{Bind, Bound, Field, Layout, Runtime, World, launch};
use crate::backend::comm::{Call, Detail};
use crate::backend::device::{Code, Descriptor, with_simd};
use crate::engine::plan::Operand;
use crate::engine::store::{MatrixStore, Need, Partition, cut_by_weights};
use crate::error::{Error, Result, Site};
use crate::gpu_kernels::sparse::{Diagonal, Matvec};

/// A square sparse matrix. Each shard holds the rows of its points, and no rank holds more.
///
/// A kernel takes it as a `Row`. All ranks make and use a matrix together.
///
/// ```
/// use kernweave::{Entries, Matrix, World};
///
/// let layout = World::from_env()?.layout(2)?;
/// let a = Matrix::new(&layout, Entries::triplets([(0, 0, 2.0), (0, 1, 1.0), (1, 1, 3.0)]))?;
/// let (x, mut y) = (layout.field(|i| 1.0 + i as f64)?, layout.zeros()?);
/// a.apply(&mut y, &x);
/// assert_eq!(y.to_vec()?, [4.0, 6.0]);
/// # Ok::<(), kernweave::Error>(())
/// ```
pub struct Matrix<T> {
    pub(super) stored: Assembled,
    pub(crate) profile: Profile,
    layout: Layout,
    element: PhantomData<T>,
}

impl<T> RefUnwindSafe for Matrix<T> {}

impl<T> Drop for Matrix<T> {
    fn drop(&mut self) {
        self.layout.runtime.forget(self.stored.store.id);
    }
}

impl<T: Float> Matrix<T> {
    /// A matrix with a row and a column for each point of a layout of one dimension, in the format
    /// that suits its structure. An entry that is not finite or lies outside it is an error.
    #[track_caller]
    pub fn new(layout: &Layout, entries: Entries<'_, T>) -> Result<Self> {
        Self::in_format(layout, entries, Format::Auto)
    }

    /// Like [`new`](Self::new), in a format of the caller's choice.
    #[track_caller]
    pub fn in_format(layout: &Layout, entries: Entries<'_, T>, format: Format) -> Result<Self> {
        let (call, base) = (begin::<T>(layout, Location::caller())?, entries.base());
        let source = entries.open(layout)?;
        Self::assemble(layout, call, (&*source, base), format, &[])
    }

    /// From a source that has this rank's rows. Messages count from 1, as files do.
    #[track_caller]
    pub(crate) fn from_source(
        layout: &Layout,
        source: &dyn RowSource,
        format: Format,
    ) -> Result<Self> {
        Self::from_source_beside(layout, source, format, &[])
    }

    /// The same, if the needs `beside` it fit too.
    #[track_caller]
    pub(crate) fn from_source_beside(
        layout: &Layout,
        source: &dyn RowSource,
        format: Format,
        beside: &[Need],
    ) -> Result<Self> {
        Self::assemble(layout, begin::<T>(layout, Location::caller())?, (source, 1), format, beside)
    }

    #[track_caller]
    fn assemble(
        layout: &Layout,
        call: Call,
        source: (&dyn RowSource, u64),
        format: Format,
        beside: &[Need],
    ) -> Result<Self> {
        let stored = Assembled::new::<T>(layout, call, source, format, beside)?;
        let profile = Profile::default();
        let mut matrix = Self { stored, profile, layout: layout.clone(), element: PhantomData };
        matrix.profile = Profile::of(&matrix)?;
        Ok(matrix)
    }

    /// Gives the entries new values, in the memory that they have. Statements recorded before use
    /// the old ones. The entries must be in the same places; after an error the matrix is unchanged.
    #[track_caller]
    pub fn update(&mut self, entries: Entries<'_, T>) -> Result<()> {
        let (call, base) =
            (self.call("new values for a matrix", Location::caller()), entries.base());
        self.layout.runtime.settle(call)?;
        let source = entries.open(&self.layout)?;
        self.stored.refill::<T>(&self.layout, call, (&*source, base))?;
        self.profile = Profile::of(self)?;
        Ok(())
    }

    /// The layout of its rows, and of the fields that it multiplies.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The format that it is stored in, which is never [`Format::Auto`].
    pub fn format(&self) -> Format {
        self.stored.format
    }

    /// The number of entries on all ranks, stored zeros included.
    pub fn entries(&self) -> u64 {
        self.stored.entries
    }

    /// Records `y = A x`.
    #[track_caller]
    pub fn apply(&self, y: &mut Field<T>, x: &Field<T>) {
        self.product().apply(y, x);
    }

    /// The means to apply it without a borrow, which follow [`update`](Self::update).
    pub(crate) fn product(&self) -> Product<T> {
        let (store, runtime) = (self.stored.store.clone(), self.layout.runtime.clone());
        Product { store, runtime, element: PhantomData }
    }

    /// A new field with the diagonal, which is 0 where there is no entry.
    #[track_caller]
    pub fn diagonal(&self) -> Result<Field<T>> {
        let mut diagonal = self.layout.zeros()?;
        launch::<_, T>(Diagonal, &mut diagonal, self);
        Ok(diagonal)
    }

    pub(super) fn call(&self, name: &'static str, site: Site) -> Call {
        call::<T>(name, &self.layout, site)
    }
}

/// A matrix, for as long as this is held.
pub(crate) struct Product<T> {
    store: Rc<MatrixStore>,
    runtime: Rc<Runtime>,
    element: PhantomData<T>,
}

impl<T: Float> Product<T> {
    const MATVEC: &'static Descriptor = &Descriptor::with::<Matvec, T>(dot_rows::<T>);

    /// Records `y = A x`.
    #[track_caller]
    pub fn apply(&self, y: &mut Field<T>, x: &Field<T>) {
        let mut bound = Bound::default();
        let mut call = bound.apply::<_, T>(Matvec, y, (self, x));
        call.code = Some(Code(Self::MATVEC));
        bound.record(vec![call], None, Location::caller());
    }
}

impl<T: Float> Bind<Row<T>> for &Product<T> {
    fn bind(self, to: &mut Bound) {
        to.push(&self.runtime, Operand::Matrix(self.store.clone()));
    }
}

with_simd! {
    unsafe fn dot_rows<T: Float>(words: *const u64, count: usize) {
        // SAFETY: the caller gives the words of `Matvec`.
        unsafe { abi::dot_rows::<T>(Words::new(words), count) }
    }
}

impl<T: Float> Bind<Row<T>> for &Matrix<T> {
    fn bind(self, to: &mut Bound) {
        self.product().bind(to);
    }
}

fn call<T>(name: &'static str, layout: &Layout, site: Site) -> Call {
    let (layout, element) = (layout.partition.hash(), std::any::type_name::<T>());
    Call::new(name, site).with(Detail { layout, count: 0, element })
}

fn begin<T>(layout: &Layout, site: Site) -> Result<Call> {
    layout.runtime.outside_bodies("a new matrix", site)?;
    check_layout(layout)?;
    Ok(call::<T>("a new matrix", layout, site))
}

impl World {
    /// A layout in which this rank has `own` points, which follow those of the ranks before it.
    /// They are cut evenly over its shards. All ranks call it together.
    #[track_caller]
    pub fn layout_by_rank(&self, own: usize) -> Result<Layout> {
        let (call, machine) = (Call::new("a layout by rank", Location::caller()), self.0.machine());
        self.0.outside_bodies("a layout by rank", call.site)?;
        let counts = machine.comm.all_gather(call, &(own as u64, machine.devices.len()))?;
        let points = counts.iter().fold(0_u64, |sum, &(own, _)| sum.saturating_add(own));
        if !(1..1 << 60).contains(&points) {
            let cause = format!("a layout has between 1 and 2^60 points, not {points}");
            return Err(Error::Input(cause));
        }
        let mut cuts = vec![0];
        for (own, shards) in counts {
            let first = cuts[cuts.len() - 1];
            let within = cut_by_weights(own as i64, std::iter::repeat_n(1, shards));
            cuts.extend(within[1..].iter().map(|cut| first + cut));
        }
        let (cuts, shards) = ([vec![0, 1], vec![0, 1], cuts], machine.shards.len());
        Ok(Layout::new(&self.0, Partition::new(1, cuts, (0..shards).collect(), shards)))
    }
}

impl Layout {
    /// The points of a layout of one dimension that this rank's shards hold.
    ///
    /// # Panics
    /// On a grid of more dimensions.
    #[track_caller]
    pub fn own_range(&self) -> Range<usize> {
        let Range { start, end } = self.own_rows();
        start as usize..end as usize
    }

    #[track_caller]
    pub(crate) fn own_rows(&self) -> Range<u64> {
        assert_eq!(self.partition.dims, 1, "only a layout of one dimension gives a rank one range");
        let (cuts, local) = (&self.partition.cuts[2], &self.runtime.machine().local);
        cuts[local.start] as u64..cuts[local.end] as u64
    }
}
