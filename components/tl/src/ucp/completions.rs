//! Collects the sends and fetches that UCX has ended, so that a poll need not look at those that it has not.

use std::cell::RefCell;
use std::ffi::c_void;

use super::ffi::*;
use super::head::Head;

/// What must stay in place while UCX has a transfer.
pub(super) struct Record {
    /// UCX does not copy a send's header.
    pub head: Option<Head>,
    /// The caller's number for the transfer.
    key: usize,
    ended: *const RefCell<Vec<Ended>>,
}

pub(super) struct Ended {
    pub request: *mut c_void,
    pub has_succeeded: bool,
    record: *mut Record,
}

/// It must outlive the worker, which may end transfers as it is destroyed.
#[derive(Default)]
pub(super) struct Completions {
    ended: Box<RefCell<Vec<Ended>>>,
    /// They are kept so that a transfer allocates nothing.
    #[allow(clippy::vec_box)]
    spare: Vec<Box<Record>>,
}

impl Completions {
    /// The `user_data` for a transfer. If that does not end by callback, it must be given to [`forget`](Self::forget).
    pub fn record(&mut self, key: usize, head: Option<Head>) -> *mut Record {
        let record = Record { head, key, ended: &raw const *self.ended };
        Box::into_raw(match self.spare.pop() {
            Some(mut spare) => {
                *spare = record;
                spare
            }
            None => Box::new(record),
        })
    }

    /// Gives the transfer's key.
    ///
    /// # Safety
    /// The record is from [`record`](Self::record), and UCX is done with it.
    pub unsafe fn forget(&mut self, record: *mut Record) -> usize {
        // SAFETY: as the caller promises.
        let record = unsafe { Box::from_raw(record) };
        let key = record.key;
        self.spare.push(record);
        key
    }

    /// A transfer that has ended, and its key.
    pub fn next(&mut self) -> Option<(usize, Ended)> {
        let ended = self.ended.borrow_mut().pop()?;
        // SAFETY: the callback comes once, when UCX is done.
        Some((unsafe { self.forget(ended.record) }, ended))
    }
}

pub(super) const ON_SENT: ucp_send_nbx_callback_t = on_sent;
pub(super) const ON_FETCHED: ucp_am_recv_data_nbx_callback_t = on_fetched;

unsafe extern "C" fn on_sent(request: *mut c_void, status: ucs_status_t, record: *mut c_void) {
    let record = record.cast::<Record>();
    // SAFETY: this is the transfer's record, whose list outlives the worker. Nothing borrows the list while it calls UCX.
    unsafe { &*(*record).ended }.borrow_mut().push(Ended { request, has_succeeded: status == UCS_OK, record });
}

unsafe extern "C" fn on_fetched(request: *mut c_void, status: ucs_status_t, _len: usize, record: *mut c_void) {
    // SAFETY: the arguments mean the same.
    unsafe { on_sent(request, status, record) }
}
