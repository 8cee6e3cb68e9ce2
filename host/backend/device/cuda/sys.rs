//! The part of the CUDA driver's C interface that is used, under the names of `cuda.h`.
//!
//! Each function is looked up at its first call. So a build links with nothing of CUDA, a program starts
//! where there is no driver, and it can use functions that are newer than the oldest driver it runs on.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "these are the driver's")]

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use super::driver::{Config, Failure, FlagOp, Outcome, look_up};

pub type CUdevice = i32;

macro_rules! opaque {
    ($($Handle:ident $Target:ident)*) => {$(
        #[repr(C)]
        pub struct $Target([u8; 0]);
        pub type $Handle = *mut $Target;
    )*};
}
opaque! {
    CUcontext Context CUevent Event CUfunction Function CUgraph Graph CUgraphExec GraphExec
    CUmemoryPool MemoryPool CUmodule Module CUstream Stream
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CUipcMemHandle(pub [u8; 64]);

#[repr(C)]
pub struct CUmemLocation {
    pub kind: u32,
    pub id: CUdevice,
}

#[repr(C)]
pub struct CUmemAccessDesc {
    pub location: CUmemLocation,
    pub flags: u32,
}

#[repr(C)]
pub struct CUmemPoolProps {
    pub kind: u32,
    pub handles: u32,
    pub location: CUmemLocation,
    pub defaults: [u64; 9],
}

pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;
pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
pub const CU_EVENT_DISABLE_TIMING: u32 = 2;
pub const CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: u32 = 3;
pub const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
pub const CU_FUNC_ATTRIBUTE_NUM_REGS: u32 = 4;
pub const CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: u32 = 1;
pub const CU_JIT_ERROR_LOG_BUFFER: u32 = 5;
pub const CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
pub const CU_MEMHOSTALLOC_DEVICEMAP: u32 = 2;
pub const CU_MEMHOSTALLOC_PORTABLE: u32 = 1;
pub const CU_MEMHOSTREGISTER_DEVICEMAP: u32 = 2;
pub const CU_MEMHOSTREGISTER_PORTABLE: u32 = 1;
pub const CU_MEMORYTYPE_DEVICE: u32 = 2;
pub const CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: u32 = 4;
pub const CU_MEM_ACCESS_FLAGS_PROT_READWRITE: u32 = 3;
pub const CU_MEM_ALLOCATION_TYPE_PINNED: u32 = 1;
pub const CU_MEM_HANDLE_TYPE_NONE: u32 = 0;
pub const CU_MEM_LOCATION_TYPE_DEVICE: u32 = 1;
pub const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: u32 = 9;
pub const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: u32 = 2;
pub const CU_STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
pub const CU_STREAM_MEM_OP_WAIT_VALUE_64: u32 = 4;
pub const CU_STREAM_MEM_OP_WRITE_VALUE_32: u32 = 2;
pub const CU_STREAM_NON_BLOCKING: u32 = 1;

macro_rules! functions {
    ($($name:ident($($arg:ident: $Type:ty),*);)*) => {$(
        pub unsafe fn $name($($arg: $Type),*) -> Outcome {
            static ADDRESS: OnceLock<Outcome<usize>> = OnceLock::new();
            let address = (*ADDRESS.get_or_init(|| look_up(concat!(stringify!($name), "\0"))))?;
            // SAFETY: the driver's function has this type, and the caller vouches for the arguments.
            let code = unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn($($Type),*) -> u32>(address)($($arg),*)
            };
            if code == 0 { Ok(()) } else { Err(Failure(code)) }
        }
    )*};
}
functions! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);
    cuGetErrorString(code: u32, text: *mut *const c_char);

    cuDeviceGetCount(count: *mut i32);
    cuDeviceGet(device: *mut CUdevice, ordinal: i32);
    cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: CUdevice);
    cuDeviceGetName(name: *mut c_char, len: i32, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxEnablePeerAccess(peer: CUcontext, flags: u32);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);

    cuModuleLoadDataEx(module: *mut CUmodule, code: *const c_void, count: u32, options: *mut u32, values: *mut *mut c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleGetGlobal_v2(address: *mut u64, bytes: *mut usize, module: CUmodule, name: *const c_char);
    cuLibraryLoadData(
        library: *mut *mut c_void, code: *const c_void, jit_options: *mut u32, jit_values: *mut *mut c_void,
        jit_count: u32, options: *mut u32, values: *mut *mut c_void, count: u32
    );
    cuLibraryGetModule(module: *mut CUmodule, library: *mut c_void);
    cuFuncGetAttribute(value: *mut i32, attribute: u32, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: u32, value: i32);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: CUfunction, threads: i32, shared_bytes: usize);
    cuLaunchKernel(
        function: CUfunction, blocks_x: u32, blocks_y: u32, blocks_z: u32, threads_x: u32, threads_y: u32,
        threads_z: u32, shared_bytes: u32, stream: CUstream, params: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuLaunchKernelEx(config: *const Config, function: CUfunction, params: *mut *mut c_void, extra: *mut *mut c_void);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, flags: u32);
    cuMemFreeHost(memory: *mut c_void);
    cuMemHostRegister_v2(memory: *mut c_void, bytes: usize, flags: u32);
    cuMemHostUnregister(memory: *mut c_void);
    cuMemHostGetDevicePointer_v2(address: *mut u64, memory: *mut c_void, flags: u32);
    cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    cuMemPoolDestroy(pool: CUmemoryPool);
    cuMemPoolSetAccess(pool: CUmemoryPool, access: *const CUmemAccessDesc, count: usize);
    cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: u32, value: *mut c_void);
    cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    cuMemFreeAsync(address: u64, stream: CUstream);
    cuIpcGetMemHandle(handle: *mut CUipcMemHandle, address: u64);
    cuIpcOpenMemHandle_v2(address: *mut u64, handle: CUipcMemHandle, flags: u32);
    cuIpcCloseMemHandle(address: u64);
    cuPointerGetAttributes(count: u32, attributes: *mut u32, values: *mut *mut c_void, address: u64);

    cuMemcpy(to: u64, from: u64, bytes: usize);
    cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: CUstream);
    cuMemcpyHtoD_v2(to: u64, from: *const c_void, bytes: usize);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream);
    cuMemsetD8Async(to: u64, value: u8, count: usize, stream: CUstream);
    cuMemsetD32Async(to: u64, value: u32, count: usize, stream: CUstream);

    cuStreamCreate(stream: *mut CUstream, flags: u32);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
    cuStreamBatchMemOp_v2(stream: CUstream, count: u32, operations: *const FlagOp, flags: u32);
    cuEventCreate(event: *mut CUevent, flags: u32);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, from: CUevent, to: CUevent);

    cuStreamBeginCapture_v2(stream: CUstream, mode: u32);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuGraphInstantiateWithFlags(replay: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphUpload(replay: CUgraphExec, stream: CUstream);
    cuGraphLaunch(replay: CUgraphExec, stream: CUstream);
    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(replay: CUgraphExec);
}
