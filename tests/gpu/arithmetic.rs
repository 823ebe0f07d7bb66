//! Every datatype with every operation.

use allhands::{Call, Datatype, ErrorKind, Op, Team};

use crate::rank::{Bytes, Rank, noise};

const BYTES: usize = 32 * 1001;

/// Random bits bring NaNs and subnormals. The start adds zeros of both signs, and infinities of each width.
fn input(rank: usize) -> Vec<u8> {
    let sign = (rank as u64) << 63;
    let special = [0, sign, sign >> 32, sign >> 48, 0x7ff << 52, 0x7f80_0000_7c00_7f80].map(|word| [word, word ^ sign]);
    special
        .as_flattened()
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .chain(noise(rank as u64, BYTES))
        .take(BYTES)
        .collect()
}

pub fn matches_the_hosts_bits(rank: &Rank) {
    let mut defined = 0;
    for (datatype, op) in Datatype::ALL.into_iter().flat_map(|datatype| Op::ALL.map(|op| (datatype, op))) {
        for offset in [0, datatype.size()] {
            let outcome = |team: &Team, gpu| {
                let (mut src, mut dst) = (Bytes::new(gpu, input(rank.me)), Bytes::new(gpu, vec![7; BYTES]));
                let len = BYTES - 3 * datatype.size();
                // SAFETY: the parts fit, and the call blocks.
                let call =
                    unsafe { Call::allreduce(src.part(offset, len, datatype), dst.part(offset, len, datatype), op) };
                team.run(call).map(|()| dst.to_vec()).map_err(|error| error.kind())
            };
            let expected = outcome(&rank.control, None);
            assert!(outcome(&rank.team, Some(&rank.gpu)) == expected, "{op} on {datatype} at offset {offset}");
            defined += u64::from(expected != Err(ErrorKind::Unsupported));
        }
    }
    let [fused, _, staged] = rank.routes();
    assert_eq!((fused, fused + staged), (2 * (8 * 10 + 4 * 5 + 2 * 2), defined));
}
