//! What a program can send: host values, and fields that one rank holds whole.

use std::slice;

use bytemuck::Pod;

use crate::api::field::Field;
use crate::engine::store::Partition;
use crate::error::{Error, Result, Site};

/// Data for [`Ranks`](crate::Ranks): a number, a slice, array or `Vec` of `Pod` values, or a
/// rank-local [`Field`], whose points count in C order.
pub trait Message {
    /// The type of its values.
    type Element: Pod;

    #[doc(hidden)]
    fn count(&self) -> usize;

    #[doc(hidden)]
    fn field(&self) -> Option<&Field<Self::Element>> {
        None
    }

    #[doc(hidden)]
    fn field_mut(&mut self) -> Option<&mut Field<Self::Element>> {
        None
    }

    #[doc(hidden)]
    fn with_values<R>(
        &self,
        site: Site,
        look: impl FnOnce(&[Self::Element]) -> Result<R>,
    ) -> Result<R>;

    #[doc(hidden)]
    fn overwrite(
        &mut self,
        site: Site,
        fill: impl FnOnce(&mut [Self::Element]) -> Result<()>,
    ) -> Result<()>;
}

macro_rules! on_host {
    ([$($generics:tt)*] $Data:ty, $T:ty, $view:expr, $view_mut:expr) => {
        impl<$($generics)*> Message for $Data {
            type Element = $T;

            fn count(&self) -> usize {
                $view(self).len()
            }

            fn with_values<R>(&self, _: Site, look: impl FnOnce(&[$T]) -> Result<R>) -> Result<R> {
                look($view(self))
            }

            fn overwrite(
                &mut self,
                _: Site,
                fill: impl FnOnce(&mut [$T]) -> Result<()>,
            ) -> Result<()> {
                fill($view_mut(self))
            }
        }
    };
    ($($T:ty),*) => { $(on_host!([] $T, $T, slice::from_ref, slice::from_mut);)* };
}
on_host!([T: Pod] [T], T, <[T]>::as_ref, <[T]>::as_mut);
on_host!([T: Pod] Vec<T>, T, Vec::as_slice, Vec::as_mut_slice);
on_host!([T: Pod, const N: usize] [T; N], T, Self::as_slice, Self::as_mut_slice);
on_host!(f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl<T: Pod> Message for Field<T> {
    type Element = T;

    fn count(&self) -> usize {
        self.layout().points()
    }

    fn field(&self) -> Option<&Self> {
        Some(self)
    }

    fn field_mut(&mut self) -> Option<&mut Self> {
        Some(self)
    }

    fn with_values<R>(&self, site: Site, look: impl FnOnce(&[T]) -> Result<R>) -> Result<R> {
        let (machine, partition) = (self.runtime().machine(), &self.cell().partition);
        let mut values = self.room(site)?;
        let (storage, whole) = (self.settled(self.call("a message", site))?, partition.whole());
        storage.read(machine, partition, &whole, |piece, bytes| {
            let rows = bytemuck::cast_slice(bytes).chunks(piece.extents()[2] as usize);
            for (first, row) in piece.rows().zip(rows) {
                values[offset(partition, first)..][..row.len()].copy_from_slice(row);
            }
            Ok(())
        })?;
        look(&values)
    }

    fn overwrite(&mut self, site: Site, fill: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        let mut values = self.room(site)?;
        let layout = self.layout().clone();
        self.rewrite(self.call("a message", site), |storage| {
            fill(&mut values)?;
            storage.write(layout.runtime.machine(), &layout.partition, |piece, bytes| {
                let rows = bytemuck::cast_slice_mut::<_, T>(bytes);
                for (first, row) in piece.rows().zip(rows.chunks_mut(piece.extents()[2] as usize)) {
                    row.copy_from_slice(&values[offset(&layout.partition, first)..][..row.len()]);
                }
                Ok(())
            })
        })
    }
}

impl<T: Pod> Field<T> {
    /// Host memory for all points, if the field can be a message.
    fn room(&self, site: Site) -> Result<Vec<T>> {
        let label = || self.cell().label();
        if self.runtime().machine().comm.size() > 1 {
            let advice = "a message takes a field of `world.local()`";
            return Err(Error::statement(site, format!("{} is on all ranks; {advice}", label())));
        }
        bytemuck::try_zeroed_vec(self.count())
            .map_err(|()| Error::Memory(format!("the host has no room to pass on {}", label())))
    }
}

fn offset(partition: &Partition, [i, j, k]: [i64; 3]) -> usize {
    let [_, rows, row] = partition.whole().hi;
    ((i * rows + j) * row + k) as usize
}
