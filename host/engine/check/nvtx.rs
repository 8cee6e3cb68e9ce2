//! Named ranges for NVIDIA's profilers.

/// Whether a profiler listens. Nsight names its library in this variable, where NVTX looks for it.
pub(super) fn is_profiled() -> bool {
    static IS_SET: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os("NVTX_INJECTION64_PATH").is_some());
    cfg!(feature = "cuda") && *IS_SET
}

/// A range that lasts until it is dropped.
pub(crate) struct Range(());

impl Range {
    pub fn open(name: &str) -> Option<Self> {
        is_profiled().then(|| {
            let _name = name.replace('\0', " ");
            #[cfg(feature = "cuda")]
            nvtx::range_push!("{_name}");
            Self(())
        })
    }
}

#[cfg(feature = "cuda")]
impl Drop for Range {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}
