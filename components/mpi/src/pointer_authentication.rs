//! Arm code that is built with branch protection signs a return address before it saves it on the stack.

/// The address without the signature in its upper bits.
#[cfg(target_arch = "aarch64")]
#[inline]
pub fn strip(mut address: usize) -> usize {
    // SAFETY: it changes only this register. Processors without pointer authentication treat it as doing nothing.
    unsafe { std::arch::asm!("xpaclri", inout("x30") address, options(pure, nomem, nostack, preserves_flags)) };
    address
}

/// Other processors sign nothing.
#[cfg(not(target_arch = "aarch64"))]
#[inline]
pub fn strip(address: usize) -> usize {
    address
}

#[cfg(all(test, target_arch = "aarch64"))]
mod tests {
    use super::*;

    #[test]
    fn a_signed_address_gives_the_plain_one() {
        // A signature has as few as 7 bits, so some addresses get one of all zeros.
        for address in (0x40_0000..0x40_0100).step_by(4) {
            let mut signed: usize = address;
            // SAFETY: as in `strip`.
            unsafe { std::arch::asm!("paciasp", inout("x30") signed, options(nomem, nostack, preserves_flags)) };
            assert_eq!(strip(signed), address);
        }
    }
}
