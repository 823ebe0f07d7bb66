//! Sends and receives of GPU buffers, and reductions that no kernel has.

use allhands::{AnySource, Call, CustomOp, Datatype, ErrorKind, InPlace, Located, Op};

use crate::driver::Stream;
use crate::rank::{Bytes, Rank, noise, terms};

const MARGIN: usize = 64;

fn ring(rank: &Rank) -> (usize, usize) {
    ((rank.me + 1) % rank.size, (rank.me + rank.size - 1) % rank.size)
}

/// Each side is on the host or on the GPU, and the message is shorter than its buffer.
pub fn go_round_a_ring(rank: &Rank) {
    let (next, previous) = ring(rank);
    for (len, placement) in [0, 1, 4000, 700_001].into_iter().flat_map(|len| (0..4).map(move |bits| (len, bits))) {
        let gpu_if = |bit: usize| ((placement + rank.me) & bit > 0).then_some(&rank.gpu);
        let mut src = Bytes::new(gpu_if(1), noise(rank.me as u64, len + 1));
        let mut dst = Bytes::new(gpu_if(2), vec![7; len + MARGIN]);
        // SAFETY: the parts fit, and the call blocks.
        let (input, output) =
            unsafe { (src.part(0, len, Datatype::Uint8), dst.part(0, len + MARGIN, Datatype::Uint8)) };
        let receipt = rank.team.sendrecv(input, next, output, AnySource, (4 * len + placement) as u64).unwrap();
        assert_eq!((receipt.source, receipt.len), (previous, len));
        assert!(dst.to_vec() == [noise(previous as u64, len), vec![7; MARGIN]].concat(), "{len} bytes, {placement}");
    }
}

/// The message is written after the start, and read by work that was queued before it was there.
pub fn keep_a_streams_order(rank: &Rank) {
    const LEN: usize = 50_000;
    let (next, previous) = ring(rank);
    let stream = Stream::new(0);
    let [src, dst, result] = [(); 3].map(|()| rank.gpu.zeros(LEN).unwrap());
    let (from, to) = (src.as_ptr(), dst.as_ptr());
    let mut request = rank.team.persistent(Call::sendrecv(src, next, dst, previous, 0)).unwrap();
    for seed in 0..3 {
        let input = rank.gpu.upload(&terms(rank.me, LEN, seed)).unwrap();
        stream.pause();
        stream.copy_buffer(&input, from);
        request.start_on(stream.raw()).unwrap();
        stream.copy(to, result.as_ptr(), LEN);
        assert!((0..1000).all(|_| !request.test().unwrap()));
        stream.resume();
        assert_eq!(request.dst().unwrap().receipt.len, LEN);
        stream.synchronize();
        assert!(result.to_vec().unwrap() == terms(previous, LEN, seed));
    }
}

pub fn fail_if_too_long(rank: &Rank) {
    let (next, previous) = ring(rank);
    let (src, mut dst) = (rank.gpu.zeros::<u8>(300_000).unwrap(), rank.gpu.upload(&[7u8; 1000]).unwrap());
    assert_eq!(rank.team.sendrecv(&src, next, &mut dst, previous, 0).unwrap_err().kind(), ErrorKind::Mismatch);
    assert_eq!(dst.to_vec().unwrap(), [7; 1000]);
}

pub fn reduce_on_the_host(rank: &Rank) {
    let last = rank.size as u64 - 1;
    let mut located = rank.gpu.upload(&[Located::new(rank.me as f32, rank.me as u64); 5000]).unwrap();
    rank.team.run(Call::allreduce(InPlace, &mut located, Op::Maxloc)).unwrap();
    assert_eq!(located.to_vec().unwrap(), [Located::new(last as f32, last); 5000]);

    let mut ranks = rank.gpu.upload(&[rank.me as u64; 5000]).unwrap();
    rank.team.run(Call::allreduce(InPlace, &mut ranks, &CustomOp::non_commutative(|_: u64, later| later))).unwrap();
    assert_eq!(ranks.to_vec().unwrap(), [last; 5000]);
}
