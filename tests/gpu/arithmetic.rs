//! Every datatype with every operation.

use std::time::Duration;

use allhands::{Call, Datatype, ErrorKind, InPlace, Op, Team};

use crate::driver::Stream;
use crate::rank::{Bytes, Rank, noise};
use crate::trial::Posting;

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
    compare(rank, None);
}

pub fn matches_them_on_a_stream(rank: &Rank) {
    compare(rank, Some(&rank.stream_with_route()));
}

fn compare(rank: &Rank, stream: Option<&Stream>) {
    let before = rank.routes();
    let mut defined = 0;
    for (datatype, op) in Datatype::ALL.into_iter().flat_map(|datatype| Op::ALL.map(|op| (datatype, op))) {
        for offset in [0, datatype.size()] {
            let outcome = |team: &Team, gpu: Option<&_>| {
                let (mut src, mut dst) = (Bytes::new(gpu, input(rank.me)), Bytes::new(gpu, vec![7; BYTES]));
                let len = BYTES - 3 * datatype.size();
                // SAFETY: the parts fit, and the call blocks.
                let call =
                    unsafe { Call::allreduce(src.part(offset, len, datatype), dst.part(offset, len, datatype), op) };
                let outcome = match stream.filter(|_| gpu.is_some()) {
                    Some(stream) => allhands::scope(|scope| team.start_on(scope, stream.raw(), call).map(drop)),
                    None => team.run(call),
                };
                outcome.map(|()| dst.to_vec()).map_err(|error| error.kind())
            };
            let expected = outcome(&rank.control, None);
            assert!(outcome(&rank.team, Some(&rank.gpu)) == expected, "{op} on {datatype} at offset {offset}");
            defined += u64::from(expected != Err(ErrorKind::Unsupported));
        }
    }
    let [fused, _, staged] = [0, 1, 2].map(|route| rank.routes()[route] - before[route]);
    assert_eq!((fused, fused + staged), (2 * (8 * 10 + 4 * 5 + 2 * 2), defined));
}

/// The host's algorithm adds in another order, so a rank that took the others to it by being late would show.
pub fn is_the_same_with_a_late_rank(rank: &Rank) {
    let stream = Stream::new(0);
    let terms_of =
        |rank: usize| Vec::from_iter(noise(rank as u64, 5000).into_iter().map(|byte| 1.1f32.powi(byte.into())));
    let terms = terms_of(rank.me);
    let mut on_host = terms.clone();
    rank.control.run(Call::allreduce(InPlace, &mut on_host, Op::Sum)).unwrap();
    let all: Vec<_> = (0..rank.size).map(terms_of).collect();
    let in_rank_order: Vec<f32> = (0..terms.len()).map(|at| all.iter().map(|terms| terms[at]).sum()).collect();
    assert!(on_host != in_rank_order, "the case cannot tell the routes apart");
    for posting in [Posting::Plain, Posting::OnStream(&stream)] {
        let mut numbers = rank.gpu.upload(&terms).unwrap();
        std::thread::sleep(Duration::from_millis(if rank.me == 1 { 2500 } else { 0 }));
        posting.run(&rank.team, Call::allreduce(InPlace, &mut numbers, Op::Sum));
        assert!(numbers.to_vec().unwrap() == in_rank_order, "{posting:?}");
    }
}
