//! The arguments of a small plain call, to tell whether a later call has the same.

use allhands_core::{MAX_KEPT_BYTES, Operation};

use super::Arguments;
use crate::abi::{CollArgs, Info};
use crate::datatype::is_predefined;
use crate::masks::{CollFields, CollFlags};

/// It has the fields that its init has read, and no others.
#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint {
    mask: CollFields,
    coll_type: u32,
    flags: Option<CollFlags>,
    root: Option<u64>,
    op: Option<u32>,
    src: Option<Info>,
    dst: Option<Info>,
}

impl Arguments {
    /// For a call that is not a v-form, and has been read. `None` if it has options, or a datatype that can be destroyed.
    #[inline]
    pub fn fingerprint(&self, operation: &Operation) -> Option<Fingerprint> {
        let args = self.args;
        // SAFETY: each field is read only if the init has read it.
        let fingerprint = unsafe {
            let mask = (*args).mask;
            Fingerprint {
                mask,
                coll_type: (*args).coll_type,
                flags: mask.contains(CollFields::FLAGS).then_some(self.flags),
                root: operation.collective.is_rooted().then(|| (*args).root),
                op: operation.collective.reduces().then(|| (*args).op),
                src: self.has_read[0].then(|| (*args).src.info),
                dst: self.has_read[1].then(|| (*args).dst.info),
            }
        };
        let has_options = !CollFields::FLAGS.contains(fingerprint.mask)
            || self.flags.intersects(CollFlags::PERSISTENT | CollFlags::TIMEOUT);
        let is_lasting = [fingerprint.src, fingerprint.dst].iter().flatten().all(|info| is_predefined(info.datatype));
        (!has_options && is_lasting && operation.bytes <= MAX_KEPT_BYTES).then_some(fingerprint)
    }
}

impl Fingerprint {
    /// # Safety
    /// `args` keeps to the header's contract.
    #[inline(always)]
    pub unsafe fn matches(&self, args: *const CollArgs) -> bool {
        // SAFETY: a field is read only if all before it are equal, and those are what gives it a meaning.
        unsafe {
            self.coll_type == (*args).coll_type
                && self.mask == (*args).mask
                && self.flags.is_none_or(|flags| flags == (*args).flags)
                && self.root.is_none_or(|root| root == (*args).root)
                && self.op.is_none_or(|op| op == (*args).op)
                && self.src.is_none_or(|src| src == (*args).src.info)
                && self.dst.is_none_or(|dst| dst == (*args).dst.info)
        }
    }
}
