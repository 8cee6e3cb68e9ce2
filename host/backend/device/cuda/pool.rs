//! Device memory that is taken and given back in the order of a stream, so neither waits for the GPU.
//!
//! What is given back stays in the pool until that is dropped, or until the driver needs it for
//! another allocation of this process.

use super::card::Card;
use super::driver::{Outcome, get};
use super::sys;

pub(super) struct Pool(sys::CUmemoryPool);

fn location(card: &Card) -> sys::CUmemLocation {
    sys::CUmemLocation { kind: sys::CU_MEM_LOCATION_TYPE_DEVICE, id: card.device }
}

impl Pool {
    /// One whose memory the `peers` reach too. It fails on a GPU that has no pools.
    pub fn new<'a>(card: &Card, peers: impl Iterator<Item = &'a Card>) -> Outcome<Self> {
        let _current = card.enter();
        let properties = sys::CUmemPoolProps {
            kind: sys::CU_MEM_ALLOCATION_TYPE_PINNED,
            handles: sys::CU_MEM_HANDLE_TYPE_NONE,
            location: location(card),
            defaults: [0; 9],
        };
        let (threshold, mut all) = (sys::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: the driver reads the arguments during the calls, and the threshold has 64 bits.
        unsafe {
            let pool = Self(get!(cuMemPoolCreate(&raw const properties))?);
            sys::cuMemPoolSetAttribute(pool.0, threshold, (&raw mut all).cast())?;
            for peer in peers {
                let flags = sys::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
                let access = sys::CUmemAccessDesc { location: location(peer), flags };
                sys::cuMemPoolSetAccess(pool.0, &raw const access, 1)?;
            }
            Ok(pool)
        }
    }

    /// Memory for the work that follows on a stream. It is not zeroed.
    pub fn take(&self, bytes: usize, stream: sys::CUstream) -> Outcome<u64> {
        // SAFETY: the call only writes its result.
        unsafe { get!(cuMemAllocFromPoolAsync(bytes, self.0, stream)) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner, and the driver keeps what is still in use.
        let _ = unsafe { sys::cuMemPoolDestroy(self.0) };
    }
}
