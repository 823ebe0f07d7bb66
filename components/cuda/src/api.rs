//! The driver's functions that we call, found at run time.
//!
//! cudarc gives the types. Its functions would return an enum that lacks the errors of newer drivers, panic over a
//! missing symbol, and prefer `libcuda.so`, which may be the toolkit's stub.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "these are the driver's names and signatures")]

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, *};
use libloading::Library;

/// A `CUresult`, which may have any value.
pub(crate) type Code = c_uint;

/// The driver, if it can be loaded.
pub(crate) fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: the driver's initialisers may run at any time, and it is never unloaded.
    LIBRARY.get_or_init(|| unsafe { Library::new("libcuda.so.1") }.ok()).as_ref()
}

macro_rules! function {
    ($name:ident($($argument:ident: $type:ty),*)) => {
        pub(crate) unsafe fn $name($($argument: $type),*) -> Code {
            static FUNCTION: OnceLock<Option<unsafe extern "C" fn($($type),*) -> Code>> = OnceLock::new();
            // SAFETY: the type is that of `cuda.h`, and the library is never unloaded.
            let find = || Some(*unsafe { library()?.get(stringify!($name).as_bytes()) }.ok()?);
            match FUNCTION.get_or_init(find) {
                // SAFETY: the caller vouches for the arguments.
                Some(function) => unsafe { function($($argument),*) },
                None => CUresult::CUDA_ERROR_NOT_FOUND as Code,
            }
        }
    };
}

/// Also has the compiler compare each signature with cudarc's.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {$(
        function!($name($($argument: $type),*));
        const _: unsafe fn($($type),*) -> CUresult = sys::$name;
    )*};
}

function!(cuGetErrorName(code: Code, name: *mut *const c_char));

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetAttribute(value: *mut c_int, name: CUdevice_attribute, device: CUdevice);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);

    cuCtxCreate_v2(context: *mut CUcontext, flags: c_uint, device: CUdevice);
    cuCtxDestroy_v2(context: CUcontext);
    cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    cuCtxGetDevice(device: *mut CUdevice);
    cuCtxGetId(context: CUcontext, id: *mut u64);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxSetLimit(limit: CUlimit, value: usize);

    cuMemAlloc_v2(address: *mut CUdeviceptr, len: usize);
    cuMemAllocAsync(address: *mut CUdeviceptr, len: usize, stream: CUstream);
    cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    cuMemFreeHost(start: *mut c_void);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostAlloc(start: *mut *mut c_void, len: usize, flags: c_uint);
    cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, start: *mut c_void, flags: c_uint);
    cuMemHostRegister_v2(start: *mut c_void, len: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemcpy2DUnaligned_v2(copy: *const CUDA_MEMCPY2D);
    cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, len: usize, stream: CUstream);
    cuMemcpyDtoH_v2(to: *mut c_void, from: CUdeviceptr, len: usize);
    cuMemcpyHtoD_v2(to: CUdeviceptr, from: *const c_void, len: usize);
    cuMemsetD8_v2(to: CUdeviceptr, byte: c_uchar, len: usize);
    cuMemsetD8Async(to: CUdeviceptr, byte: c_uchar, len: usize, stream: CUstream);
    cuPointerGetAttributes(count: c_uint, names: *mut CUpointer_attribute, values: *mut *mut c_void, at: CUdeviceptr);

    cuIpcCloseMemHandle(address: CUdeviceptr);
    cuIpcGetMemHandle(handle: *mut CUipcMemHandle, address: CUdeviceptr);
    cuIpcOpenMemHandle_v2(address: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint);

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamGetCaptureInfo_v2(
        stream: CUstream,
        status: *mut CUstreamCaptureStatus,
        id: *mut u64,
        graph: *mut CUgraph,
        dependencies: *mut *const CUgraphNode,
        dependency_count: *mut usize,
    );
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamGetId(stream: CUstream, id: *mut u64);
    cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamWaitValue32_v2(stream: CUstream, word: CUdeviceptr, value: u32, flags: c_uint);
    cuStreamWriteValue32_v2(stream: CUstream, word: CUdeviceptr, value: u32, flags: c_uint);
    cuLaunchHostFunc(stream: CUstream, function: CUhostFn, data: *mut c_void);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);

    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventElapsedTime(millis: *mut f32, start: CUevent, end: CUevent);
    cuEventQuery(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);

    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(graph: CUgraphExec);
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphLaunch(graph: CUgraphExec, stream: CUstream);
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);

    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuLaunchKernel(
        function: CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: CUstream,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    );
}
