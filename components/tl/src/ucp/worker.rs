//! A UCX worker, its endpoints and its requests: active messages in, active messages out.

use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::path::Path;
use std::ptr::{null_mut, slice_from_raw_parts};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::context::{Context, Findings};
use super::ffi::*;
use super::receiver::{Payload, Receiver};
use super::request::Request;

const HANDLER_ID: u32 = 0;

/// This rank's UCX worker, with its context.
pub struct Worker {
    handle: ucp_worker_h,
    /// Where the handler finds the receiver, while [`progress`](Self::progress) runs.
    delivery: Box<Cell<*mut c_void>>,
    /// What the endpoints' error handlers write to, for as long as UCX may call them.
    failure_flags: Vec<Arc<AtomicBool>>,
    context: Context,
}

// SAFETY: the worker is made for use by one thread at a time, whichever that is, and is not `Sync`.
unsafe impl Send for Worker {}

struct Delivery<'a> {
    worker: &'a Worker,
    receiver: &'a mut dyn Receiver,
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
        let worker = Self { handle, delivery: Box::default(), failure_flags: Vec::new(), context };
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
    /// `head` and `data` stay as they are until the request has ended or the worker is gone.
    pub(super) unsafe fn send(&self, to: &Endpoint, head: &[u8], data: &[u8]) -> Request {
        let send = self.call().ucp_am_send_nbx;
        // SAFETY: the endpoint is open, and the caller vouches for the memory.
        Request::new(unsafe {
            send(
                to.handle,
                HANDLER_ID,
                head.as_ptr().cast(),
                head.len(),
                data.as_ptr().cast(),
                data.len(),
                &in_host_memory(),
            )
        })
    }

    /// # Safety
    /// `descriptor` is from the message that is being delivered, and `into` is left alone until the request has ended
    /// or the worker is gone.
    unsafe fn fetch(&self, descriptor: *mut c_void, into: *mut [u8]) -> Request {
        let fetch = self.call().ucp_am_recv_data_nbx;
        // SAFETY: the caller vouches for both.
        Request::new(unsafe { fetch(self.handle, descriptor, into.cast(), into.len(), &in_host_memory()) })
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
    pub(super) fn progress(&self, receiver: &mut dyn Receiver) -> bool {
        let mut delivery = Delivery { worker: self, receiver };
        self.delivery.set((&raw mut delivery).cast());
        // SAFETY: the worker is open, and the delivery outlives the call.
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

/// Saves UCX from asking the GPU drivers about each buffer.
fn in_host_memory() -> ucp_request_param_t {
    let op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    ucp_request_param_t { op_attr_mask, memory_type: UCS_MEMORY_TYPE_HOST, ..Default::default() }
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
    // SAFETY: the first argument is the one that `listen` gave, and UCX keeps the others valid during the call. Only
    // `Payload::take` calls `fetch`, and its caller vouches for the memory.
    unsafe {
        let Some(Delivery { worker, receiver }) = delivery.cast::<*mut Delivery>().read().as_mut() else {
            return UCS_OK;
        };
        let is_rendezvous = (*params).recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV != 0;
        let mut is_fetched = false;
        let mut fetch = |into| {
            is_fetched = true;
            worker.fetch(data, into)
        };
        let payload = match is_rendezvous {
            true => Payload::Rendezvous { len, fetch: &mut fetch },
            false => Payload::Eager(bytes(data, len)),
        };
        receiver.accept_without_unwinding(bytes(head, head_len), payload);
        if is_fetched { UCS_INPROGRESS } else { UCS_OK }
    }
}
