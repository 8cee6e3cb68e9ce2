//! Fields of arrays work wherever a field does.

use std::array::from_fn;

use kernweave::{Borrowed, Boundary, Check, Entries, Field, Float, Integrator, Matrix, RawKernel};
use kernweave::{Result, Scheme, Threads, World, dot, launch, launch_along, max, min, norm, sum};

use crate::kernels::arrays::*;
use crate::worlds::on;

everywhere!(
    halos_hold_each_component,
    the_largest_elements_pass_through_a_kernel,
    small_integers_are_components_too,
    expressions_go_component_by_component,
    single_components_are_read_and_written,
    arrays_are_reduced_component_by_component,
    an_integrator_takes_arrays_as_it_takes_their_components,
    a_row_gathers_arrays,
    lines_take_a_component_or_whole_elements,
    a_raw_kernel_strides_over_components,
    arrays_are_borrowed_with_their_components_first_or_last,
);

/// A value that tells its position and its component.
fn tag<const D: usize>(at: [usize; D], component: usize) -> f64 {
    at.iter().fold(component + 1, |tag, i| 128 * tag + i) as f64
}

fn tagged<const N: usize>(world: &World, shape: [usize; 2]) -> Result<Field<[f64; N]>> {
    world.grid(shape)?.field(|at| from_fn(|c| tag(at, c)))
}

fn points([rows, row]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    (0..rows * row).map(move |n| [n / row, n % row])
}

fn pulls<T: Float>(grid: &kernweave::Grid<3>, periodic: bool) -> Result<()> {
    let shape = grid.shape();
    let mut f = grid.field(|at| from_fn::<T, 5, _>(|q| T::of(tag(at, q))))?;
    f.set_boundaries(if periodic { Boundary::periodic() } else { Boundary::even() });
    let mut next = f.zeros_like()?;
    for _ in 0..3 {
        launch(Scatter, &mut next, &f);
        f.swap(&mut next);
    }
    let source = |at: [usize; 3], q: usize| {
        from_fn(|axis| {
            let (i, n) = (at[axis] as isize + OFFSETS[q][axis], shape[axis] as isize);
            let mirrored = i.rem_euclid(2 * n).min((-1 - i).rem_euclid(2 * n));
            (if periodic { i.rem_euclid(n) } else { mirrored }) as usize
        })
    };
    for (n, values) in f.to_vec()?.into_iter().enumerate() {
        let at = [n / shape[2] / shape[1], n / shape[2] % shape[1], n % shape[2]];
        let expected = from_fn(|q| T::of(tag((0..3).fold(at, |at, _| source(at, q)), q)));
        assert_eq!(values, expected, "{at:?} of {shape:?}");
    }
    Ok(())
}

/// The largest grid gets code of its own on a GPU, and streams its results on a CPU.
fn halos_hold_each_component(world: &World) -> Result<()> {
    for periodic in [true, false] {
        pulls::<f64>(&world.grid([7, 5, 9])?, periodic)?;
        pulls::<f32>(&world.grid([5, 3, 1])?, periodic)?;
        let shards = world.layout(1)?.shards().len();
        pulls::<f32>(&world.grid_in_blocks([3, 4, 11], [1, 1, shards])?, periodic)?;
    }
    pulls::<f64>(&world.grid([70, 65, 121])?, true)
}

fn the_largest_elements_pass_through_a_kernel(world: &World) -> Result<()> {
    let value = |i: usize, k: usize| from_fn(|s| from_fn(|q| tag([i % 128, k], 27 * s + q)));
    let layout = world.layout(300)?;
    let field = |k| layout.field(|i| value(i, k));
    let (mut a, mut before) = (field(0)?, layout.zeros()?);
    launch(Exchange, &mut before, (&mut a, &field(1)?, &field(2)?));
    for (i, found) in a.to_vec()?.into_iter().enumerate() {
        let mut expected = value(i, 0);
        exchange(&mut expected, &value(i, 1), &value(i, 2));
        assert_eq!(found, expected);
    }
    assert_eq!(before.digest()?, field(0)?.digest()?);
    let totals = sum(&before).get()?;
    assert_eq!(totals[1][26], (0..300).map(|i| value(i, 0)[1][26]).sum::<f64>());
    assert_eq!(before.at([299]).get()?, value(299, 0));
    Ok(())
}

fn small_integers_are_components_too(world: &World) -> Result<()> {
    let layout = world.layout(200)?;
    let mut bytes = layout.field(|i| [i as u8, 1, 255])?;
    let (mut wide, mut turned) = (layout.field(|_| [-1_i16; 3])?, layout.zeros()?);
    launch(Small, &mut turned, (&bytes, [0, -300, 2], &mut wide));
    bytes.roll(&turned, 0, 1);
    assert_eq!((wide.to_vec()?[199], bytes.to_vec()?[0]), ([198, -300, 256], [255, 199, 1]));
    Ok(())
}

fn expressions_go_component_by_component(world: &World) -> Result<()> {
    let (mut u, v) = (tagged::<3>(world, [5, 6])?, tagged::<3>(world, [5, 6])?);
    let (alpha, shift) = (world.scalar(0.5), world.scalar([1.0, 2.0, 3.0]));
    let density = u.layout().field(|_| 4.0)?;
    u.set(&alpha * &u + 2.0 * &v * &alpha - &shift * 2.0);
    u *= density.splat();
    u.set(-(&u / u.component(0).splat()).abs());
    for (at, found) in points([5, 6]).zip(u.to_vec()?) {
        let before = |c: usize| 4.0 * (1.5 * tag(at, c) - 2.0 * (c + 1) as f64);
        assert_eq!(found, from_fn(|c| -before(c) / before(0)));
    }
    u.set(7.0);
    assert_eq!(u.at([4, 5]).get()?, [7.0; 3]);
    Ok(())
}

fn single_components_are_read_and_written(world: &World) -> Result<()> {
    let mut u = tagged::<3>(world, [5, 6])?;
    let (mut seen, mut each) = (u.layout().zeros()?, u.zeros_like()?);
    launch(Opposite, &mut seen, &u);
    assert_eq!(seen.at([4, 3]).get()?, tag([4, 2], 2));
    launch(Below, &mut seen, u.component(1));
    launch(Below, each.each_mut(), u.each());
    assert_eq!(each.at([3, 2]).get()?, from_fn(|c| tag([2, 2], c)));
    let [first, _, last] = u.components_mut();
    launch(Split, (first, last), &seen);
    u.set_component(1, u.component(1) + u.component(2));
    let below = tag([2, 2], 1);
    assert_eq!(u.at([3, 2]).get()?, [2.0 * below, tag([3, 2], 1) - below, -below]);

    // The other components of a scratch field are zeros on every trip.
    world.repeat(3, || {
        let mut one = u.scratch_like();
        one.set_component(0, one.component(0) + 1.0);
        each += &one;
    })?;
    assert_eq!(each.at([0, 0]).get()?, [3.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn a_statement_moves_only_the_components_that_it_names() -> Result<()> {
    let world = on("cpu").build()?;
    let mut u = tagged::<19>(&world, [4, 5])?;
    let plan = world.plan(|| u.set_component(3, u.component(7) * u.component(8)))?;
    assert_eq!(plan.bytes(), 20 * 3 * 8);
    Ok(())
}

fn arrays_are_reduced_component_by_component(world: &World) -> Result<()> {
    let u = world.layout(1000)?.field(|i| [i as f32, 3.0 - i as f32])?;
    let (mut total, mut largest) = (world.scalar([0.0; 2]), world.scalar([0.0; 2]));
    let mut least = world.scalar([0; 3]);
    launch(Extremes, (&mut total, &mut largest, &mut least), &u);
    // Scalar work in the same launch sees each component as it has just been finished.
    let (ratio, last) = (&total / &largest, least.component(1) + 1);
    assert_eq!((total.get()?, largest.get()?), ([499500.0, -496500.0], [999.0, 3.0]));
    assert_eq!((ratio.get()?, least.get()?, last.get()?), ([500.0, -165500.0], [0, -3, 7], -2));
    assert_eq!((sum(u.each()).get()?, min(&u).get()?), (3000.0, [0.0, -996.0]));

    let wide = world.layout(4)?.field(|i| from_fn::<f64, 19, _>(|q| (i * q) as f64))?;
    assert_eq!(max(-&wide + 2.0 * &wide).get()?, from_fn(|q| 3.0 * q as f64));
    assert_eq!(dot(&wide, &wide).get()?, 14.0 * 2109.0);
    let ones = wide.layout().field(|_| 1.0)?;
    assert_eq!(dot(ones.splat::<3>(), ones.splat()).get()?, 12.0);
    assert_eq!(norm(&wide).get()?, (14.0_f64 * 2109.0).sqrt());
    Ok(())
}

fn an_integrator_takes_arrays_as_it_takes_their_components(world: &World) -> Result<()> {
    for scheme in [Scheme::Euler, Scheme::SspRk3, Scheme::Rk4] {
        let mut all = tagged::<3>(world, [5, 6])?;
        let mut one = world.grid([5, 6])?.field(|at| tag(at, 2))?;
        all.set_boundaries(Boundary::odd());
        one.set_boundaries(Boundary::odd());
        let (mut t, dt) = (world.scalar(0.0), world.scalar(0.1));
        let mut of_all = Integrator::new(scheme, [&all])?;
        let mut of_one = Integrator::new(scheme, [&one])?;
        world.repeat(3, || {
            of_all.step([&mut all], &mut t, &dt, |[k], [u], _| {
                launch(Below, k.each_mut(), u.each())
            })?;
            of_one.step([&mut one], &mut t, &dt, |[k], [u], _| launch(Below, k, u))
        })?;
        assert!(all.to_vec()?.iter().map(|values| values[2]).eq(one.to_vec()?), "{scheme:?}");
    }
    Ok(())
}

fn a_row_gathers_arrays(world: &World) -> Result<()> {
    let layout = world.layout(50)?;
    let shift = Entries::rows(|row, put| put((row + 17) % 50, 2.0));
    let (a, x) = (Matrix::new(&layout, shift)?, layout.field(|i| [i as f64, -1.0 - i as f64])?);
    let mut y = layout.zeros()?;
    launch(Product, &mut y, (&a, &x));
    let expected = (0..50).map(|row| f64::from((row + 17) % 50)).map(|i| [2.0 * i, -2.0 - 2.0 * i]);
    assert_eq!(y.to_vec()?, Vec::from_iter(expected));
    Ok(())
}

fn lines_take_a_component_or_whole_elements(world: &World) -> Result<()> {
    for axis in 0..2 {
        let (mut u, v) = (tagged::<3>(world, [5, 6])?, tagged::<3>(world, [5, 6])?);
        launch_along(axis, RunningSum, (), (u.component_mut(1), v.component(2)));
        launch_along(axis, Reverse, (), &mut u);
        for (mut at, found) in points([5, 6]).zip(u.to_vec()?) {
            at[axis] = [4, 5][axis] - at[axis];
            let before = (0..=at[axis]).map(|i| tag([[i, at[1]], [at[0], i]][axis], 2));
            assert_eq!(found, [tag(at, 0), before.sum(), tag(at, 2)]);
        }
    }
    Ok(())
}

fn a_raw_kernel_strides_over_components(world: &World) -> Result<()> {
    let layout = world.layout(700)?;
    let mut u = layout.field(|i| [i as f64, 1.0, 2.0])?;
    let (len, stride) = (layout.per_shard(|part| part.points() as u64), u.component_stride());
    let kernel = RawKernel::new(AddAcross).twin(AddAcrossTwin);
    // SAFETY: each thread keeps to one point of the shard.
    unsafe {
        kernel.launch(
            &layout,
            |part| Threads::at_least(part.points()),
            (u.component_mut(0), stride, &len),
        )
    };
    assert_eq!(u.to_vec()?, Vec::from_iter((0..700).map(|i| [i.into(), 1.0, f64::from(i + 2)])));
    Ok(())
}

/// The ghosts beyond the walls are the application's, and stay so.
fn arrays_are_borrowed_with_their_components_first_or_last(world: &World) -> Result<()> {
    let grid = world.grid_by_rank([0..6, 0..5])?;
    let weighted = |[i, j]: [usize; 2], c| {
        (0..9).map(|n| f64::from(1 << n) * tag([i + n / 3 - 1, j + n % 3 - 1], c)).sum()
    };
    let after = |at @ [i, j]: [usize; 2], c| match (1..=6).contains(&i) && (1..=5).contains(&j) {
        true => weighted(at, c),
        false => tag(at, c),
    };
    let first = |value: &dyn Fn([usize; 2], usize) -> f64| {
        Vec::from_iter((0..3).flat_map(|c| points([8, 7]).map(move |at| value(at, c))))
    };
    let last = |value: &dyn Fn([usize; 2], usize) -> f64| {
        Vec::from_iter(points([8, 7]).flat_map(|at| (0..3).map(move |c| value(at, c))))
    };
    let (mut a, mut b) = (first(&tag), last(&tag));
    world.borrowing(|scope| {
        let a = scope.field(&grid, Borrowed::from(&mut a).ghosts(1).components_first())?;
        let b = scope.field(&grid, Borrowed::from(&mut b).components_last().ghosts(1))?;
        for mut u in [a, b] {
            let mut next = u.zeros_like()?;
            launch(Surroundings, &mut next, &u);
            u.swap(&mut next);
        }
        Ok(())
    })?;
    assert_eq!((a, b), (first(&after), last(&after)));
    Ok(())
}

#[test]
fn the_checks_look_at_each_component() -> Result<()> {
    let world = on("cpu,cpu").check(Check::Cpu).build()?;
    single_components_are_read_and_written(&world)?;
    arrays_are_borrowed_with_their_components_first_or_last(&world)?;

    let world = on("cpu").check(Check::Finite).build()?;
    let mut u = world.layout(3)?.field(|i| [1.0, i as f64])?.named("u");
    u.set(1.0 / &u);
    let message = world.sync().unwrap_err().to_string();
    assert!(message.contains("u[0] is [1.0, inf]"), "{message}");
    Ok(())
}

#[test]
fn what_a_kernel_cannot_take_is_refused() {
    let refused = |cause: &str, record: fn(&World, &mut Field<[f64; 3]>)| {
        let world = on("cpu").build().unwrap();
        let mut u = tagged(&world, [2, 2]).unwrap();
        record(&world, &mut u);
        let message = world.sync().unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("arrays.rs"), "{message}");
    };
    refused("an array of 3 has no component 3", |_, u| u.set_component(3, 1.0));
    refused("at most 8 numbers, not 9", |world, u| {
        launch(TooManySums, &mut world.scalar([0.0; 9]), u.component(0));
    });
    refused("each of 3 components", |_, u| launch(Below, &mut u.layout().scratch(), u.each()));
    refused("each of 4 components", |world, u| {
        launch(Below, u.each_mut(), tagged::<4>(world, [2, 2]).unwrap().each());
    });
    refused("component_stride()", |_, u| {
        let kernel = RawKernel::new(WholeElements).twin(WholeElements);
        // SAFETY: the kernel does nothing.
        unsafe { kernel.launch(u.layout(), |_| Threads::at_least(1), &*u) };
    });
}
