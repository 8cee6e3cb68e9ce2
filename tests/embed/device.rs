//! Borrowing with a GPU: the application's `cust` buffers and streams, and its host arrays.

use cust::memory::{AsyncCopyDestination, DeviceBuffer, LockedBuffer};
use cust::stream::{Stream, StreamFlags};
use kernweave::{Result, sum};

use crate::borrowed::{arrays, blend, check_stencil, check_swaps, whole};
use crate::on;

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn host_arrays_are_copied_to_a_gpu_and_back() {
    for devices in ["gpu0", "gpu0,cpu"] {
        check_stencil(&whole(&on(devices)));
    }
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn device_buffers_serve_any_shards_and_their_own_gpu_without_a_copy() {
    let _context = cust::quick_init().map(std::mem::ManuallyDrop::new).unwrap();
    for devices in ["gpu0", "gpu0,gpu0", "cpu"] {
        let grid = whole(&on(devices));
        for periodic in [false, true] {
            let [u, out, expected] = arrays(&grid.own_block().unwrap(), periodic);
            let [mut u, mut out] =
                [u, out].map(|values| DeviceBuffer::from_slice(&values).unwrap());
            blend(&grid, [(&mut u).into(), (&mut out).into()], periodic).unwrap();
            assert_eq!(out.as_host_vec().unwrap(), expected, "{devices}, periodic: {periodic}");
        }
        assert_eq!(grid.shards()[0].bytes == 0, devices == "gpu0");
    }
    let mut ones = DeviceBuffer::from_slice(&[1.0; 5]).unwrap();
    check_swaps(&on("gpu0"), &mut ones).unwrap();
    assert_eq!(ones.as_host_vec().unwrap(), [0.0, 2.0, 4.0, 6.0, 8.0]);
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_borrowing_sees_what_a_stream_was_still_writing() -> Result<()> {
    const LEN: usize = 1 << 22;
    let _context = cust::quick_init().map(std::mem::ManuallyDrop::new).unwrap();
    let world = on("gpu0");
    let layout = world.layout(LEN)?;
    let mut buffer = DeviceBuffer::<f64>::zeroed(LEN).unwrap();
    let total = |buffer: &mut DeviceBuffer<f64>| {
        world.borrowing(|scope| sum(&scope.field(&layout, buffer)?).get())
    };
    assert_eq!(total(&mut buffer)?, 0.0);

    let stream = Stream::new(StreamFlags::NON_BLOCKING, None).unwrap();
    let [ones, twos] = [1.0, 2.0].map(|value| LockedBuffer::new(&value, LEN).unwrap());
    for source in [&ones; 30].into_iter().chain([&twos]) {
        // SAFETY: both buffers outlive the wait.
        unsafe { buffer.async_copy_from(source, &stream).unwrap() };
    }
    world.wait_for_stream(&stream)?;
    assert_eq!(total(&mut buffer)?, 2.0 * LEN as f64);
    Ok(())
}

#[test]
#[cfg_attr(not(gpu), ignore = "needs a GPU")]
fn a_table_has_read_pinned_memory_when_it_is_made() -> Result<()> {
    let _context = cust::quick_init().map(std::mem::ManuallyDrop::new).unwrap();
    let world = on("gpu0");
    let mut busy = world.layout(1 << 26)?.zeros::<f64>()?;
    let mut pinned = LockedBuffer::new(&1.0, 1 << 20).unwrap();
    // The copy has to queue behind these.
    world.replay(40, &mut busy, |busy| *busy += 1.0)?;
    let table = world.table(&pinned)?;
    pinned.fill(2.0);
    assert!(table.to_vec()?.iter().all(|&value| value == 1.0));
    Ok(())
}
