//! The application's arrays, and the scope within which they are fields.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::Location;

use bytemuck::Pod;
use kernweave_device::Components;

use super::loan::{Array, Ghosts, Loan};
use crate::backend::comm::Call;
use crate::error::Site;
use crate::{Error, Field, Layout, Result, World};

/// An array of the application that holds this rank's block of a field, last axis contiguous.
///
/// It is made [`From`] a slice, a `Vec` or a `cust` buffer, [`TryFrom`] an `ndarray` view, or
/// [from a pointer](Self::from_raw), and given to [`Scope::field`].
#[must_use]
pub struct Borrowed<'a, T> {
    pub(super) array: Array,
    values: PhantomData<&'a mut [T]>,
}

impl<T> Borrowed<'_, T> {
    /// `len` values in host or device memory.
    ///
    /// # Safety
    ///
    /// Until the scope ends they must stay valid, and nothing else may use them. They need not be
    /// writable if they have no ghosts and no statement writes them. Device memory must belong to
    /// the GPU's primary context, as that of the CUDA runtime does, and needs the `cuda` feature.
    /// A null or misaligned pointer is an error of [`Scope::field`].
    pub unsafe fn from_raw(first: *mut T, len: usize) -> Self {
        let array = Array {
            address: first as u64,
            len,
            size: size_of::<T>(),
            ghosts: Ghosts::Even(0),
            shape: None,
            components_first: false,
            is_read_only: false,
        };
        Self { array, values: PhantomData }
    }

    /// Makes a write to its field an error. Such arrays may overlap each other, and have no ghosts.
    pub fn read_only(mut self) -> Self {
        self.array.is_read_only = true;
        self
    }

    /// Says that the array has `width` more layers on both sides of every axis.
    pub fn ghosts(mut self, width: usize) -> Self {
        self.array.ghosts = Ghosts::Even(width);
        self
    }

    /// Says how many more layers the array has before and after the block on each axis. A kernel
    /// can read as far out as the thinnest of them.
    pub fn padded<const D: usize>(mut self, before: [usize; D], after: [usize; D]) -> Self {
        self.array.ghosts = Ghosts::ByAxis(before.into_iter().zip(after).map(Into::into).collect());
        self
    }
}

impl<'a, T: Components> Borrowed<'a, T> {
    /// Says that the array holds `N` whole blocks in turn, one for each component: `f[N][nz][ny][nx]`
    /// in C, or `f(nx, ny, nz, N)` in Fortran. Kernels work in such an array itself.
    pub fn components_first<const N: usize>(self) -> Borrowed<'a, [T; N]> {
        const { assert!(size_of::<T>() == align_of::<T>(), "the array must be one of numbers") };
        Borrowed { array: Array { components_first: true, ..self.array }, values: PhantomData }
    }

    /// Says that the `N` components of each point lie side by side: `f[nz][ny][nx][N]` in C, or
    /// `f(N, nx, ny, nz)` in Fortran. A slice of `[T; N]` needs no such word. Kernels work in a copy
    /// by component, which is made once in a scope.
    pub fn components_last<const N: usize>(self) -> Borrowed<'a, [T; N]> {
        Borrowed { array: self.array, values: PhantomData }
    }
}

impl<'a, T> From<&'a mut [T]> for Borrowed<'a, T> {
    fn from(values: &'a mut [T]) -> Self {
        // SAFETY: the borrow outlasts any scope that takes it.
        unsafe { Self::from_raw(values.as_mut_ptr(), values.len()) }
    }
}

/// It is [read-only](Borrowed::read_only).
impl<'a, T> From<&'a [T]> for Borrowed<'a, T> {
    fn from(values: &'a [T]) -> Self {
        // SAFETY: the borrow outlasts any scope that takes it, and nothing writes the values.
        unsafe { Self::from_raw(values.as_ptr().cast_mut(), values.len()) }.read_only()
    }
}

impl<'a, T> From<&'a mut Vec<T>> for Borrowed<'a, T> {
    fn from(values: &'a mut Vec<T>) -> Self {
        values.as_mut_slice().into()
    }
}

/// The time during which arrays that live for `'a` serve as fields. See [`World::borrowing`].
pub struct Scope<'a> {
    world: World,
    site: Site,
    loans: RefCell<Vec<Loan>>,
    /// Invariant, so that no array can be lent for less than the whole scope.
    arrays: PhantomData<&'a mut &'a ()>,
}

impl World {
    /// Runs `body`, in which the application's arrays can be fields. All ranks call it together.
    ///
    /// On return all statements have run and the arrays hold their results. Using a borrowed field
    /// after that is an error.
    ///
    /// ```
    /// let world = kernweave::World::from_env()?;
    /// let (layout, mut values) = (world.layout_by_rank(3)?, vec![1.0, 2.0, 3.0]);
    /// world.borrowing(|scope| {
    ///     let mut x = scope.field(&layout, &mut values)?;
    ///     x.set(&x * &x);
    ///     Ok(())
    /// })?;
    /// assert_eq!(values, [1.0, 4.0, 9.0]);
    /// # Ok::<(), kernweave::Error>(())
    /// ```
    #[track_caller]
    pub fn borrowing<'a, R>(&self, body: impl FnOnce(&Scope<'a>) -> Result<R>) -> Result<R> {
        let call = Call::new("borrowing", Location::caller());
        self.0.outside_bodies(call.name, call.site)?;
        let (world, loans) = (self.clone(), RefCell::default());
        let scope = Scope { world, site: call.site, loans, arrays: PhantomData };
        let result = body(&scope);
        // An error may be this rank's alone, and a meeting would then hide it behind another.
        let finished = if result.is_ok() { self.0.settle(call) } else { self.0.finish(call) };
        let returned =
            finished.and_then(|()| scope.loans.borrow().iter().try_for_each(Loan::repay));
        result.and_then(|result| returned.map(|()| result))
    }
}

impl<'a> Scope<'a> {
    /// The field whose points on this rank are in `array`. All ranks call it together.
    ///
    /// Kernels work in the array itself if it lies on this rank's one device. Otherwise it is copied
    /// in now, and back at the end if it was written. One without ghosts is also copied once it needs
    /// a halo, joins a chain of stencil passes, or is swapped in a loop. Its walls are those of a new
    /// field.
    ///
    /// Before a kernel reads neighbours, the library fills the ghosts between blocks. Those beyond
    /// a wall keep the application's values, unless that side is given a boundary. They are the
    /// field's boundaries, so its [copies](Field::zeros_like) have them too, until the scope ends.
    #[track_caller]
    pub fn field<T: Pod>(
        &self,
        layout: &Layout,
        array: impl Into<Borrowed<'a, T>>,
    ) -> Result<Field<T>> {
        let site = Location::caller();
        if !std::rc::Rc::ptr_eq(&layout.runtime, &self.world.0) {
            return Err(Error::statement(site, "this layout belongs to another world"));
        }
        layout.runtime.outside_bodies("a borrowed field", site)?;
        let mut field = Field::new(layout, site);
        let (call, mut loans) = (field.call("a borrowed field", site), self.loans.borrow_mut());
        // SAFETY: the array outlives this scope, which ends the loan.
        let loan = unsafe { Loan::new(layout, field.cell(), &array.into().array, &loans, call)? };
        loans.push(loan);
        if field.cell().stored(layout.runtime.machine())?.pad > 0 {
            field.lend_ghosts();
        }
        Ok(field)
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        // After a failure or a panic, a GPU may still be working in the arrays. That failure is the
        // one to report.
        let _ = self.world.0.machine().drain(Call::new("borrowing", self.site));
    }
}
