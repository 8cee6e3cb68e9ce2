//! Compressed rows that become a matrix on the devices, so that those of a GPU need not leave it.

use std::rc::Rc;

use super::gather;
use crate::gpu_kernels::compressed::{CountIrregular, RowLength};
use crate::numerics::solvers::first_not_finite;
use crate::numerics::sparse::compressed::{Compressed, Skeleton};
use crate::{Borrowed, Float, Layout, Matrix, Result, launch};

/// This rank's rows, counted from 0. A negative index is one that is too large.
pub struct Rows<'a, T> {
    /// Where each row starts, and where it ends.
    pub bounds: [Borrowed<'a, u32>; 2],
    pub columns: Borrowed<'a, u32>,
    pub values: Borrowed<'a, T>,
    pub entries: usize,
}

impl<T: Float> Rows<'_, T> {
    /// The square matrix, unless the columns of a row do not ascend or anything else is amiss. The host
    /// then has to sort, or to name the fault.
    pub(super) fn assemble(self, layout: &Layout) -> Result<Option<(Matrix<T>, Rc<Skeleton>)>> {
        let world = layout.world();
        world.borrowing(|scope| {
            let [starts, ends] = self.bounds.map(|array| scope.field(layout, array.read_only()));
            let (mut counts, mut irregular, mut total) =
                (layout.zeros()?, world.scalar(0), world.scalar(0));
            launch(
                RowLength,
                (&mut counts, &mut irregular, &mut total),
                (&starts?, &ends?, &layout.per_shard(|_| self.entries as u32)),
            );
            let entries: usize = gather(&world, "a new matrix", &self.entries)?.into_iter().sum();
            if irregular.get()? > 0 || total.get()? != entries as u64 || entries == 0 {
                return Ok(None);
            }
            let skeleton = Skeleton::new(&counts, layout, |fan, indices| {
                indices.set(&scope.field(fan.links(), self.columns.read_only())?);
                Ok(())
            })?;
            launch(CountIrregular, &mut irregular, (skeleton.indices(), layout.points() as u32));
            let values = scope.field(skeleton.fan.links(), self.values.read_only())?;
            if irregular.get()? > 0 || first_not_finite(&values)?.is_some() {
                return Ok(None);
            }
            let a = Compressed { skeleton: skeleton.clone(), values }.to_matrix()?;
            a.measure().map(|()| Some((a, skeleton)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::System;
    use crate::{Entries, World};

    const STARTS: [u32; 5] = [0, 2, 2, 5, 6];
    const COLUMNS: [u32; 6] = [0, 3, 0, 1, 2, 3];
    const VALUES: [f64; 6] = [1.0, -0.0, 3.0, 4.0, 5.0, 6.0];

    fn rows<'a>(starts: &'a [u32], columns: &'a [u32], values: &'a [f64]) -> Rows<'a, f64> {
        let bounds = [starts[..4].into(), starts[1..].into()];
        Rows { bounds, columns: columns.into(), values: values.into(), entries: values.len() }
    }

    #[test]
    fn the_matrix_and_its_new_values_are_those_that_the_host_assembles() -> Result<()> {
        for devices in ["cpu", "cpu,cpu,cpu"] {
            let layout = World::builder().devices(devices).build()?.layout_by_rank(4)?;
            let mut system = System::on(layout.clone());
            let check = |system: &System<f64>, values: &[f64]| {
                let wanted = Matrix::new(&layout, Entries::csr(&STARTS, &COLUMNS, values))?;
                assert_eq!(system.matrix()?.to_csr()?, wanted.to_csr()?);
                Result::Ok(())
            };
            assert!(system.try_in_place(rows(&STARTS, &COLUMNS, &VALUES))?);
            check(&system, &VALUES)?;
            let new = [-0.0, 2.0, 0.0, 7.0, 8.0, 9.0];
            system.set_values(6, new[..].into())?;
            let refused = system.set_values(6, [f64::NAN; 6][..].into()).unwrap_err();
            assert!(refused.to_string().contains("values[0], counted from 0, is not finite"));
            check(&system, &new)?;
        }
        Ok(())
    }

    #[test]
    fn irregular_rows_are_left_to_the_host() -> Result<()> {
        let layout = World::builder().devices("cpu,cpu").build()?.layout_by_rank(4)?;
        for rows in [
            rows(&[0, 2, 1, 5, 6], &COLUMNS, &VALUES),
            rows(&[1, 2, 2, 5, 6], &COLUMNS, &VALUES),
            rows(&[1, 3, 3, 6, 7], &COLUMNS, &VALUES),
            rows(&STARTS, &[3, 0, 0, 1, 2, 3], &VALUES),
            rows(&STARTS, &[0, 3, 0, 1, 1, 3], &VALUES),
            rows(&STARTS, &[0, 4, 0, 1, 2, 3], &VALUES),
            rows(&STARTS, &COLUMNS, &[1.0, 2.0, 3.0, 4.0, 5.0, f64::INFINITY]),
        ] {
            assert!(rows.assemble(&layout)?.is_none());
        }
        Ok(())
    }
}
