//! Puts known data into a call's buffers, and checks every element of its result.

use allhands_core::Span;
use anyhow::{Result, bail};

use super::call::{Piece, Source};
use super::pattern::Pattern;
use super::{Buffer, Buffers, Call};

/// Buffers are filled and read in pieces of about this size.
const STRIDE: usize = 256 << 10;
/// What the output holds before the call, so that a result that is never written shows.
const STALE: u8 = 0xa5;

pub(super) fn fill(pattern: &Pattern, buffers: &Buffers) -> Result<()> {
    let Span { slot, offset, len } = pattern.call.input();
    repeat(&buffers.dst, 0, buffers.dst.len(), &[STALE])?;
    repeat(buffers.slot(slot), offset, len, &pattern.period(Source::Rank(pattern.call.rank), 0))
}

/// Zeros stay zeros, whereas other data that is reduced in place again and again becomes infinite.
pub(super) fn clear(buffers: &Buffers) -> Result<()> {
    repeat(&buffers.src, 0, buffers.src.len(), &[0])?;
    repeat(&buffers.dst, 0, buffers.dst.len(), &[0])
}

pub(super) fn verify(pattern: &Pattern, buffers: &Buffers) -> Result<()> {
    let Call { rank, elements, .. } = pattern.call;
    let block = pattern.call.bytes();
    for Piece { place, from, origin } in pattern.call.output() {
        let expected = tile(&pattern.period(from, origin), block);
        let mut found = vec![0; expected.len()];
        for done in (0..block).step_by(expected.len().max(1)) {
            let start = place * block + done;
            let len = expected.len().min(block - done);
            buffers.dst.read(start, &mut found[..len])?;
            if let Some(at) = pattern.first_difference(&found[..len], &expected[..len]) {
                let element = at - at % elements.size();
                let [found, expected] = [&found, &expected].map(|bytes| &bytes[element..][..elements.size()]);
                let index = (start + at) / elements.size();
                bail!("on rank {rank}, element {index} has the bytes {found:02x?} instead of {expected:02x?}");
            }
        }
    }
    Ok(())
}

fn repeat(buffer: &Buffer, offset: usize, len: usize, period: &[u8]) -> Result<()> {
    let tile = tile(period, len);
    for done in (0..len).step_by(tile.len().max(1)) {
        buffer.write(offset + done, &tile[..tile.len().min(len - done)])?;
    }
    Ok(())
}

/// Whole periods, enough for one piece of `len` bytes.
fn tile(period: &[u8], len: usize) -> Vec<u8> {
    period.repeat(len.min(STRIDE).div_ceil(period.len().max(1)))
}
