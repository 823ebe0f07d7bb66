//! What a program around the library does with CUDA itself.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};

use allhands::cuda::{DeviceBuffer, RawStream};
use cudarc::driver::sys::{self, CUresult};

const FAULTY_KERNEL: &std::ffi::CStr = c".version 7.0\n.target sm_70\n.address_size 64
    .visible .entry fault() { .reg .u64 null; mov.u64 null, 0; st.global.u32 [null], 1; ret; }";

macro_rules! cu {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: all handles and addresses here come from the driver, and outlive their use.
        assert_eq!(unsafe { sys::$function($($argument),*) }, CUresult::CUDA_SUCCESS, stringify!($function))
    };
}

pub fn has_current_context() -> bool {
    let mut context = null_mut();
    cu!(cuCtxGetCurrent(&mut context));
    !context.is_null()
}

/// Makes the first GPU's context current and allocates `bytes` there, which are never freed.
pub fn allocate_without_the_library(bytes: usize) -> *mut u8 {
    let mut context = null_mut();
    let mut address = 0;
    cu!(cuInit(0));
    cu!(cuDevicePrimaryCtxRetain(&mut context, 0));
    cu!(cuCtxSetCurrent(context));
    cu!(cuMemAlloc_v2(&mut address, bytes));
    address as *mut u8
}

/// Loads the driver, and calls nothing in it.
pub fn load() {
    // SAFETY: loading it is the purpose.
    unsafe { sys::culib() };
}

/// A stream whose context is current on this thread while it lives.
pub struct Stream {
    raw: sys::CUstream,
    device: i32,
    /// The stream can be made to wait until this word grows.
    brake: *mut AtomicU32,
}

impl Stream {
    /// A stream that has nothing to do with the default one.
    pub fn new(device: usize) -> Self {
        let mut stream = Self::legacy(device);
        cu!(cuStreamCreate(&mut stream.raw, 1));
        stream
    }

    /// The default stream.
    pub fn legacy(device: usize) -> Self {
        let (mut context, raw, mut brake, device) = (null_mut(), null_mut(), null_mut(), device as i32);
        cu!(cuDevicePrimaryCtxRetain(&mut context, device));
        cu!(cuCtxPushCurrent_v2(context));
        cu!(cuMemHostAlloc(&mut brake, 4, sys::CU_MEMHOSTALLOC_DEVICEMAP));
        let stream = Self { raw, device, brake: brake.cast() };
        stream.brake().store(0, Ordering::Release);
        stream
    }

    pub fn raw(&self) -> RawStream {
        // SAFETY: every case finishes its calls before it drops their stream.
        unsafe { RawStream::new(self.raw.cast()) }
    }

    /// Holds later work until [`resume`](Self::resume).
    pub fn pause(&self) {
        let next = self.brake().load(Ordering::Relaxed) + 1;
        cu!(cuStreamWaitValue32_v2(self.raw, self.brake as u64, next, 0));
    }

    pub fn resume(&self) {
        self.brake().fetch_add(1, Ordering::Release);
    }

    pub fn copy(&self, from: *const i32, to: *mut i32, len: usize) {
        cu!(cuMemcpyAsync(to as u64, from as u64, 4 * len, self.raw));
    }

    pub fn copy_buffer(&self, from: &DeviceBuffer<i32>, to: *mut i32) {
        self.copy(from.as_ptr(), to, from.len());
    }

    /// Loads a kernel that writes to address zero, and gives the means to queue it.
    pub fn fault(&self) -> impl Fn() {
        let (mut module, mut function) = (null_mut(), null_mut());
        cu!(cuModuleLoadData(&mut module, FAULTY_KERNEL.as_ptr().cast()));
        cu!(cuModuleGetFunction(&mut function, module, c"fault".as_ptr()));
        move || cu!(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, self.raw, null_mut(), null_mut()))
    }

    /// Memory from the stream-ordered pool, which cannot be exported.
    pub fn allocate(&self, len: usize) -> *mut i32 {
        let mut address = 0;
        cu!(cuMemAllocAsync(&mut address, 4 * len, self.raw));
        address as *mut i32
    }

    pub fn allocate_managed(&self, len: usize) -> *mut i32 {
        let mut address = 0;
        cu!(cuMemAllocManaged(&mut address, 4 * len, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32));
        address as *mut i32
    }

    pub fn free(&self, memory: *mut i32) {
        // The driver does not wait for the work on pool memory.
        self.synchronize();
        cu!(cuMemFree_v2(memory as u64));
    }

    /// Captures what `work` puts on the stream, in the mode in which other threads' calls can ruin the capture.
    pub fn capture(&self, work: impl FnOnce()) -> Graph {
        self.capture_in(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL, work)
    }

    fn capture_in(&self, mode: sys::CUstreamCaptureMode, work: impl FnOnce()) -> Graph {
        let (mut graph, mut runnable) = (null_mut(), null_mut());
        cu!(cuStreamBeginCapture_v2(self.raw, mode));
        work();
        cu!(cuStreamEndCapture(self.raw, &mut graph));
        cu!(cuGraphInstantiateWithFlags(&mut runnable, graph, 0));
        cu!(cuGraphDestroy(graph));
        cu!(cuGraphUpload(runnable, self.raw));
        Graph(runnable)
    }

    /// The same for a process in which other threads go on with CUDA.
    pub fn capture_locally(&self, work: impl FnOnce()) -> Graph {
        self.capture_in(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, work)
    }

    pub fn replay(&self, graph: &Graph) {
        cu!(cuGraphLaunch(graph.0, self.raw));
    }

    /// The driver's answer: success if all work is done.
    pub fn query(&self) -> CUresult {
        // SAFETY: the stream is ours.
        unsafe { sys::cuStreamQuery(self.raw) }
    }

    pub fn synchronize(&self) {
        cu!(cuStreamSynchronize(self.raw));
    }

    fn brake(&self) -> &AtomicU32 {
        // SAFETY: it is allocated until the stream is dropped.
        unsafe { &*self.brake }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: these undo `new`. After a fault they fail, which is of no interest.
        let _ = unsafe {
            [
                if std::thread::panicking() { return } else { sys::cuMemFreeHost(self.brake.cast()) },
                if self.raw.is_null() { CUresult::CUDA_SUCCESS } else { sys::cuStreamDestroy_v2(self.raw) },
                sys::cuCtxPopCurrent_v2(&mut null_mut()),
                sys::cuDevicePrimaryCtxRelease_v2(self.device),
            ]
        };
    }
}

pub struct Graph(sys::CUgraphExec);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        let _ = unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}
