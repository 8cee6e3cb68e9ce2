//! Between compressed rows and matrices, on the devices.

use std::panic::Location;
use std::rc::Rc;

use kernweave_device::Float;
use kernweave_device::abi::{LONG_ROW, SLICE};

use super::{Compressed, Skeleton, firsts};
use crate::api::field::{Field, Layout, Whole, WholeMut, launch};
use crate::api::maps::copy_field;
use crate::engine::store::{LongRow, LongRows, MapPart, Partition};
use crate::error::{Error, Result};
use crate::gpu_kernels::compressed::{
    AsStored, BlockOf, CountEntries, LayOutSlices, ListEntries, MeasureSlice, ReadValues,
    SampleColumns, WriteValues,
};
use crate::numerics::sparse::assemble::Structure;
use crate::numerics::sparse::matrix::begin;
use crate::numerics::sparse::survey::{Pattern, Survey};
use crate::numerics::sparse::{Format, Matrix};

impl<T: Float> Matrix<T> {
    /// The product A B as a new matrix, with the values that both have now. It is computed on the
    /// devices, and each entry is summed in the order of A's columns. All ranks call it together.
    #[track_caller]
    pub fn times(&self, b: &Self) -> Result<Self> {
        if self.column_layout() != b.layout() {
            let (columns, rows) = (self.column_layout().points(), b.layout().points());
            return Err(Error::Input(format!(
                "a product needs one layout for the {columns} columns of the first matrix and the \
                 {rows} rows of the second"
            )));
        }
        Compressed::of(self)?.times(&Compressed::of(b)?)?.to_matrix()
    }
}

impl<T: Float> Compressed<T> {
    #[track_caller]
    pub fn of(a: &Matrix<T>) -> Result<Self> {
        let (mut counts, mut numbers) = (a.layout().zeros()?, a.column_layout().zeros()?);
        launch::<_, T>(CountEntries, &mut counts, a);
        launch(BlockOf, &mut numbers, 1);
        let skeleton = Skeleton::new(&counts, a.column_layout(), |fan, indices| {
            launch::<_, T>(ListEntries, (), (a, &numbers, fan.on_links_mut(indices)));
            Ok(())
        })?;
        Self::on(&skeleton, a)
    }

    /// The values of a matrix that has this skeleton.
    #[track_caller]
    pub fn on(skeleton: &Rc<Skeleton>, a: &Matrix<T>) -> Result<Self> {
        let mut this = Self::zeros(skeleton.clone())?;
        launch::<_, T>(ReadValues, (), (a, skeleton.fan.on_links_mut(&mut this.values)));
        Ok(this)
    }

    /// Gives its values to a matrix that has its skeleton.
    #[track_caller]
    pub fn write_to(&self, a: &mut Matrix<T>) {
        launch::<_, T>(WriteValues, (), (a, self.entries()));
    }

    #[track_caller]
    pub fn to_matrix(&self) -> Result<Matrix<T>> {
        let Skeleton { starts, indices, columns, fan, .. } = &*self.skeleton;
        let (rows, runtime) = (fan.points(), &columns.runtime);
        let (shape, call) = begin::<T>([rows, columns], Location::caller())?;
        let for_slices = |points| {
            let counts = rows.partition.points().map(|rows| points * rows.div_ceil(SLICE as u64));
            Layout::new(runtime, Partition::of_counts(counts))
        };
        let slices = for_slices(1);
        let (mut first_entries, mut widths) = (slices.zeros()?, slices.zeros()?);
        launch(
            MeasureSlice,
            (&mut first_entries, &mut widths),
            (&firsts(&slices), Whole(starts), Whole(indices)),
        );
        let (first_entries, widths) = (first_entries.own_values()?, widths.own_values()?);

        let (machine, first_slice) = (runtime.machine(), slices.own_rows().start);
        let own_slices = |shard| {
            let own = slices.partition.range_of(shard);
            (own.start - first_slice) as usize..(own.end - first_slice) as usize
        };
        let surveys = machine.local.clone().map(|shard| {
            let [rows, columns] = [rows, columns].map(|layout| layout.partition.range_of(shard));
            let entries = fan.links().partition.box_of(shard).points();
            let pattern = Pattern::of_slices(
                [rows, columns],
                entries,
                &first_entries[own_slices(shard)],
                &widths[own_slices(shard)],
            );
            Survey { pattern, outside: Vec::new(), interior: 0..0 }
        });
        let numberings = Some(self.skeleton.ghosts()?.numberings.clone());
        let (mut structure, mut values) = Structure::allocate::<T>(
            shape,
            call,
            (surveys.collect(), numberings),
            Format::Auto,
            &[],
        )?;

        let (numbers, parts) = (self.skeleton.numbered(indices)?, &structure.store.parts);
        let arrays = |array: fn(&MapPart) -> u64| parts.iter().map(array);
        if structure.format == Format::Csr {
            launch::<_, T>(AsStored, &mut values, &self.values);
            copy_field(call, &numbers, arrays(|part| part.links.address()))?;
            copy_field(call, starts, arrays(|part| part.starts.address()))?;
            for (part, frame) in parts.iter().zip(&structure.frames) {
                part.starts.write(
                    frame.pattern.extent.rows as usize,
                    &[frame.pattern.extent.entries as u32],
                )?;
            }
            if fan.longest() > LONG_ROW {
                structure.find_long_rows::<T>(&numbers)?;
            }
        } else {
            let mut first_slots = Vec::new();
            for (shard, part) in machine.local.clone().zip(parts) {
                let mut of_shard = vec![0];
                widths[own_slices(shard)]
                    .iter()
                    .for_each(|width| of_shard.push(of_shard[of_shard.len() - 1] + width));
                part.starts.write(0, &of_shard)?;
                first_slots.extend(&of_shard[..of_shard.len() - 1]);
            }
            let (first_slots, lanes) = (slices.holding(&first_slots)?, for_slices(SLICE as u64));
            let mut new_columns = structure.slots.zeros()?;
            let [slices, starts, numbers] = [&first_slots, starts, &numbers].map(Whole);
            let (new, new_values) = (WholeMut(&mut new_columns), WholeMut(&mut values));
            let inputs =
                (&firsts(&lanes), slices, starts, numbers, Whole(&self.values), new, new_values);
            lanes.whole().launch::<_, T>(LayOutSlices, (), inputs);
            copy_field(call, &new_columns, arrays(|part| part.links.address()))?;
        }
        Ok(Matrix::holding((structure, values)))
    }
}

impl Structure {
    /// Gives a GPU what it needs for the long rows of a new matrix in CSR. Of the shards' `numbers` of
    /// its columns, the host reads only samples. All ranks call it together.
    #[track_caller]
    fn find_long_rows<T: Float>(&mut self, numbers: &Field<u32>) -> Result<()> {
        const STEP: u32 = LONG_ROW as u32 / 2;
        let runtime = &self.slots.runtime;
        let counts =
            numbers.layout().partition.points().map(|entries| entries.div_ceil(STEP.into()));
        let sampled = Layout::new(runtime, Partition::of_counts(counts));
        let mut samples = sampled.zeros()?;
        launch(SampleColumns, &mut samples, (&firsts(&sampled), STEP, Whole(numbers)));
        let (samples, first) = (samples.own_values()?, sampled.own_rows().start);
        let parts = &mut Rc::get_mut(&mut self.store).expect("no statement has it yet").parts;
        for (part, (shard, device)) in parts.iter_mut().zip(runtime.machine().own()) {
            let own = &samples[(sampled.partition.range_of(shard).start - first) as usize..];
            let rows =
                LongRow::among(&part.starts.read_all()?, |entry| own[(entry / STEP) as usize]);
            part.long_rows = LongRows::new::<T>(device, &rows)?;
        }
        Ok(())
    }
}
