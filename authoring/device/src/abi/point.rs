//! The value of a field at a kernel's own point: registers on the GPU, addresses on the CPU.

#[cfg(not(target_arch = "nvptx64"))]
pub use on_the_cpu::{BLOCK, Point, Stage};
#[cfg(target_arch = "nvptx64")]
pub use on_the_gpu::Point;

#[cfg(target_arch = "nvptx64")]
mod on_the_gpu {
    use bytemuck::Pod;

    use crate::abi::{Results, Words};

    pub struct Point<T>(T);

    impl<T: Pod> Point<T> {
        #[inline(always)]
        pub unsafe fn new(words: &mut Words) -> Self {
            // SAFETY: the caller knows that a value follows.
            Self(unsafe { words.components() })
        }

        #[inline(always)]
        pub unsafe fn at(&mut self, _: usize) -> *mut T {
            &raw mut self.0
        }

        #[inline(always)]
        pub fn release(self, results: &mut Results) {
            results.put(self.0);
        }
    }
}

#[cfg(not(target_arch = "nvptx64"))]
mod on_the_cpu {
    use core::mem::MaybeUninit;

    use bytemuck::Pod;

    use crate::abi::{Words, components_of};
    use crate::components::{each_component, from_components, is_split, load_component};

    /// The points in a [`Stage`].
    pub const BLOCK: usize = 128;

    /// Its words are the address of each component's first point.
    pub struct Point<T> {
        first: *mut T,
        addresses: *const u64,
        /// The components of the current point, put together.
        whole: MaybeUninit<T>,
    }

    impl<T: Pod> Point<T> {
        #[inline(always)]
        pub unsafe fn new(words: &mut Words) -> Self {
            let addresses = words.skip(components_of::<T>());
            // SAFETY: the caller knows that the addresses follow.
            Self { first: unsafe { *addresses } as *mut T, addresses, whole: MaybeUninit::uninit() }
        }

        /// The value of the `i`th point. A change to an array's reaches memory only through a stage.
        #[inline(always)]
        pub unsafe fn at(&mut self, i: usize) -> *mut T {
            if is_split!(T) {
                let (addresses, offset) = (self.addresses, i * align_of::<T>());
                // SAFETY: the caller vouches for this point of each component.
                self.whole.write(unsafe {
                    from_components(
                        #[inline(always)]
                        |n| load_component::<T>((*addresses.add(n) as *const u8).add(offset)),
                    )
                })
            } else {
                self.first.wrapping_add(i)
            }
        }

        /// For a type without components.
        #[inline(always)]
        pub unsafe fn store(&self, i: usize, value: T) {
            // SAFETY: the caller gives room for this point.
            unsafe { self.first.add(i).write(value) }
        }

        /// What [`at`](Self::at) has put together, as the kernel has left it.
        #[inline(always)]
        pub unsafe fn whole(&self) -> T {
            // SAFETY: the caller's promise.
            unsafe { self.whole.assume_init() }
        }
    }

    /// The results of a block of points, component by component.
    ///
    /// With a stream for each component there are too many for a loop to test whether any overlap,
    /// so it would not vectorise. It knows that none overlaps with a local array.
    pub struct Stage<T>(MaybeUninit<[T; BLOCK]>);

    impl<T: Pod> Stage<T> {
        /// `i` must be less than [`BLOCK`].
        #[inline(always)]
        pub unsafe fn put(&mut self, i: usize, value: T) {
            let (all, size) = (self.0.as_mut_ptr().cast::<u8>(), align_of::<T>());
            // SAFETY: there is room for a block of each component.
            unsafe {
                if is_split!(T) {
                    each_component(
                        &value,
                        #[inline(always)]
                        |n, from| {
                            all.add((n * BLOCK + i) * size).copy_from_nonoverlapping(from, size)
                        },
                    );
                } else {
                    all.cast::<T>().add(i).write(value);
                }
            }
        }

        /// Copies the first `count` results to the points from `start` on.
        #[inline(always)]
        pub unsafe fn flush(&self, to: &Point<T>, start: usize, count: usize) {
            let size = size_of::<T>() / components_of::<T>();
            for n in 0..components_of::<T>() {
                // SAFETY: the caller has put these results, and gives room for them.
                unsafe {
                    let from = self.0.as_ptr().cast::<u8>().add(n * BLOCK * size);
                    let to = (*to.addresses.add(n) as *mut u8).add(start * size);
                    to.copy_from_nonoverlapping(from, count * size);
                }
            }
        }
    }
}
