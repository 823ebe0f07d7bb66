//! A UCX worker, its endpoints and its requests: active messages in, active messages out.

use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::path::Path;
use std::ptr::{null_mut, slice_from_raw_parts};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use allhands_schedule::Region;

use super::completions::{Completions, ON_FETCHED, ON_SENT, Record};
use super::context::{Context, Findings};
use super::ffi::*;
use super::head::Head;
use super::protocol;
use super::receiver::{Arrival, Descriptor, Receiver};
use super::request::Request;

const HANDLER_ID: u32 = 0;

/// This rank's UCX worker, with its context.
pub struct Worker {
    handle: ucp_worker_h,
    /// Where the handler finds the receiver, while [`progress`](Self::progress) runs.
    delivery: Box<Cell<*mut c_void>>,
    /// What the endpoints' error handlers write to, for as long as UCX may call them.
    failure_flags: Vec<Arc<AtomicBool>>,
    completions: Completions,
    /// Whether the user has set UCX's own threshold, which then decides alone.
    has_own_threshold: bool,
    context: Context,
}

// SAFETY: the worker is made for use by one thread at a time, whichever that is, and is not `Sync`.
unsafe impl Send for Worker {}

/// The memory of a transfer.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub region: Region,
    pub is_on_device: bool,
}

/// How a transfer has begun.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// It will come from [`Worker::next_ended`].
    Running,
    Succeeded,
    Failed,
}

/// A connection to one peer. It must be used only with the worker that made it.
pub(super) struct Endpoint {
    handle: ucp_ep_h,
    failed: Arc<AtomicBool>,
}

// SAFETY: the handle is only ever used through the worker.
unsafe impl Send for Endpoint {}

impl Endpoint {
    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }
}

impl Worker {
    /// Loads UCX, from `path` if one is given, for a job of this many ranks.
    pub fn open(path: Option<&Path>, ranks: usize) -> io::Result<Self> {
        let context = Context::open(path, ranks)?;
        let mut handle = null_mut();
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS,
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            flags: UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK,
            ..Default::default()
        };
        // SAFETY: the context is open, and the rest is valid for the call.
        let status = unsafe { (context.library.call.ucp_worker_create)(context.handle, &params, &mut handle) };
        context.library.check("create a worker", status)?;
        let worker = Self {
            handle,
            delivery: Box::default(),
            failure_flags: Vec::new(),
            completions: Completions::default(),
            has_own_threshold: std::env::var_os("UCX_RNDV_THRESH").is_some(),
            context,
        };
        worker.listen().map(|()| worker)
    }

    /// The version and the devices in use.
    pub fn findings(&self) -> &Findings {
        &self.context.findings
    }

    /// What a peer needs to connect.
    pub fn address(&self) -> io::Result<Vec<u8>> {
        let mut answer = ucp_worker_attr_t {
            field_mask: UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
            address_flags: UCP_WORKER_ADDRESS_FLAG_NET_ONLY,
            ..Default::default()
        };
        // SAFETY: on success the address has the given length, until it is released.
        unsafe {
            self.context.library.check("tell its address", (self.call().ucp_worker_query)(self.handle, &mut answer))?;
            let address = bytes(answer.address, answer.address_length).to_vec();
            (self.call().ucp_worker_release_address)(self.handle, answer.address);
            Ok(address)
        }
    }

    /// Starts to connect. UCX logs why, if it has no way there.
    ///
    /// # Safety
    /// `address` is some worker's [`address`](Self::address).
    pub(super) unsafe fn connect(&mut self, address: &[u8]) -> Option<Endpoint> {
        let failed = Arc::new(AtomicBool::new(false));
        let mut handle = null_mut();
        self.failure_flags.push(failed.clone());
        let params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | UCP_EP_PARAM_FIELD_ERR_HANDLER,
            address: address.as_ptr().cast(),
            err_mode: UCP_ERR_HANDLING_MODE_PEER,
            err_handler: ucp_err_handler_t { cb: Some(on_endpoint_error), arg: Arc::as_ptr(&failed).cast_mut().cast() },
            ..Default::default()
        };
        // SAFETY: the caller vouches for the address, and the flag lives as long as the worker.
        let status = unsafe { (self.call().ucp_ep_create)(self.handle, &params, &mut handle) };
        (status == UCS_OK).then_some(Endpoint { handle, failed })
    }

    /// # Safety
    /// `data` stays as it is until the transfer has ended or the worker is gone.
    pub(super) unsafe fn send(&mut self, to: &Endpoint, head: Head, data: Buffer, key: usize) -> Start {
        let record = self.completions.record(key, Some(head));
        let mut params = transfer_params(data, ON_SENT as *const c_void, record);
        if !self.has_own_threshold
            && let Some(flag) = protocol::for_message(self.findings(), data.region.len(), data.is_on_device)
        {
            params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
            params.flags = flag;
        }
        let start = data.region.start().cast();
        // SAFETY: the endpoint is open, the record keeps the head, and the caller vouches for the data.
        unsafe {
            let head: *const Head = (*record).head.as_ref().expect("it was just set");
            let send = self.call().ucp_am_send_nbx;
            let answer = send(to.handle, HANDLER_ID, head.cast(), size_of::<Head>(), start, data.region.len(), &params);
            self.note_start(answer, record)
        }
    }

    /// Brings a rendezvous message here.
    ///
    /// # Safety
    /// `into` has the message's length, and is left alone until the transfer has ended or the worker is gone.
    pub(super) unsafe fn fetch(&mut self, message: Descriptor, into: Buffer, key: usize) -> Start {
        let record = self.completions.record(key, None);
        let params = transfer_params(into, ON_FETCHED as *const c_void, record);
        let fetch = self.call().ucp_am_recv_data_nbx;
        // SAFETY: the descriptor was kept, and the caller vouches for the memory.
        unsafe {
            let answer = fetch(self.handle, message.0, into.region.start().cast(), into.region.len(), &params);
            self.note_start(answer, record)
        }
    }

    /// Drops a message that was kept. The sender of a rendezvous message takes that for success.
    pub(super) fn release(&self, message: Descriptor) {
        // SAFETY: the descriptor was kept, and goes with this call.
        unsafe { (self.call().ucp_am_data_release)(self.handle, message.0) }
    }

    /// The key of a transfer that has ended, and whether it has succeeded.
    pub(super) fn next_ended(&mut self) -> Option<(usize, bool)> {
        let (key, ended) = self.completions.next()?;
        self.free(Request::Running(ended.request));
        Some((key, ended.has_succeeded))
    }

    /// # Safety
    /// `answer` is UCX's to the call that was given `record`.
    unsafe fn note_start(&mut self, answer: ucs_status_ptr_t, record: *mut Record) -> Start {
        let start = match Request::new(answer) {
            Request::Running(_) => return Start::Running,
            Request::Succeeded => Start::Succeeded,
            Request::Failed => Start::Failed,
        };
        // SAFETY: UCX makes no callback for what has ended at once.
        unsafe { self.completions.forget(record) };
        start
    }

    /// Ends once all that was sent has arrived.
    pub(super) fn flush(&self, endpoint: &Endpoint) -> Request {
        // SAFETY: the endpoint is open.
        Request::new(unsafe { (self.call().ucp_ep_flush_nbx)(endpoint.handle, &Default::default()) })
    }

    /// Needs nothing of the peer, and fails the sends that are still on their way.
    pub(super) fn disconnect(&self, endpoint: Endpoint) -> Request {
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS,
            flags: UCP_EP_CLOSE_FLAG_FORCE,
            ..Default::default()
        };
        // SAFETY: the endpoint is open, and its handle goes with it.
        Request::new(unsafe { (self.call().ucp_ep_close_nbx)(endpoint.handle, &params) })
    }

    /// Brings one of this worker's requests up to date, and says whether it has ended.
    pub(super) fn test(&self, request: &mut Request) -> bool {
        let Request::Running(handle) = *request else { return true };
        // SAFETY: the handle is the worker's, and has not been freed.
        let outcome = match unsafe { (self.call().ucp_request_check_status)(handle) } {
            UCS_INPROGRESS => return false,
            UCS_OK => Request::Succeeded,
            _ => Request::Failed,
        };
        self.free(std::mem::replace(request, outcome));
        true
    }

    /// Frees one of this worker's requests. One that still runs goes on unobserved.
    pub(super) fn free(&self, request: Request) {
        if let Request::Running(handle) = request {
            // SAFETY: the handle is the worker's, and goes with the request.
            unsafe { (self.call().ucp_request_free)(handle) };
        }
    }

    /// Moves all requests along and delivers what has come. Says whether anything happened.
    pub(super) fn progress(&self, mut receiver: &mut dyn Receiver) -> bool {
        self.delivery.set((&raw mut receiver).cast());
        // SAFETY: the worker is open, and the receiver outlives the call.
        let events = unsafe { (self.call().ucp_worker_progress)(self.handle) };
        self.delivery.set(null_mut());
        events > 0
    }

    fn call(&self) -> &Functions {
        &self.context.library.call
    }

    fn listen(&self) -> io::Result<()> {
        let params = ucp_am_handler_param_t {
            field_mask: UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id: HANDLER_ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: deliver,
            arg: self.delivery.as_ptr().cast(),
        };
        // SAFETY: the argument lives as long as the worker.
        let status = unsafe { (self.call().ucp_worker_set_am_recv_handler)(self.handle, &params) };
        self.context.library.check("receive active messages", status)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: endpoints and requests are used only through the worker.
        unsafe { (self.call().ucp_worker_destroy)(self.handle) }
    }
}

fn transfer_params(buffer: Buffer, callback: *const c_void, record: *mut Record) -> ucp_request_param_t {
    // Naming host memory saves UCX from asking the GPU drivers. GPU memory is of several kinds, which it tells apart.
    let memory_type = if buffer.is_on_device { 0 } else { UCP_OP_ATTR_FIELD_MEMORY_TYPE };
    ucp_request_param_t {
        op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | memory_type,
        cb: callback,
        user_data: record.cast(),
        memory_type: UCS_MEMORY_TYPE_HOST,
        ..Default::default()
    }
}

/// # Safety
/// `start` is null, or has `len` bytes that do not change.
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    // SAFETY: as the caller promises.
    unsafe { slice_from_raw_parts(start.cast::<u8>(), len).as_ref() }.unwrap_or_default()
}

unsafe extern "C" fn on_endpoint_error(failed: *mut c_void, _: ucp_ep_h, _: ucs_status_t) {
    // SAFETY: this is the argument that `connect` gave.
    unsafe { &*failed.cast::<AtomicBool>() }.store(true, Relaxed);
}

unsafe extern "C" fn deliver(
    delivery: *mut c_void,
    head: *const c_void,
    head_len: usize,
    data: *mut c_void,
    len: usize,
    params: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: the first argument is the one that `listen` gave, and UCX keeps the others valid during the call.
    unsafe {
        let Some(receiver) = delivery.cast::<*mut &mut dyn Receiver>().read().as_mut() else { return UCS_OK };
        let attributes = (*params).recv_attr;
        let arrival = match attributes & UCP_AM_RECV_ATTR_FLAG_RNDV {
            0 => Arrival::Eager(
                bytes(data, len),
                (attributes & UCP_AM_RECV_ATTR_FLAG_DATA != 0).then_some(Descriptor(data)),
            ),
            _ => Arrival::Rendezvous(len, Descriptor(data)),
        };
        if receiver.accept_without_unwinding(bytes(head, head_len), arrival) { UCS_INPROGRESS } else { UCS_OK }
    }
}
