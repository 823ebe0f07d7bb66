//! Turns a call's arguments into a request of the engine's.

use allhands_core::Collective::*;
use allhands_core::{
    Aliasing, CallSite, ErrorKind, Extent, Neighbors, Operation, RankBuffers, Slot, Span, cuda, data_bytes,
};

use super::Refusal;
use super::arguments::{Arguments, Mode};
use super::buffer::{Buffer, Reader, back_to_back, too_large};
use super::placement::{Buffers, Need};
use super::reduction::Reduction;
use super::staging::Role;
use crate::communicator::Communicator;
use crate::failure::Failure;
use crate::mpi::abi;
use crate::request::Prepared;
use crate::runtime::Runtime;
use crate::summary::Reason;

/// The two buffers, and the sizes that [`Operation`] has.
#[derive(Default)]
struct Data {
    src: Buffer,
    dst: Buffer,
    bytes: usize,
    src_blocks: Vec<Span>,
    dst_blocks: Vec<Span>,
}

/// One rank's part in a call.
#[derive(Clone, Copy)]
struct Part<'a> {
    send: Reader<'a>,
    receive: Reader<'a>,
    buffers: RankBuffers,
    me: usize,
    ranks: usize,
}

pub fn prepare(
    runtime: &Runtime,
    communicator: &Communicator,
    arguments: Arguments,
    site: Option<CallSite>,
) -> Result<Prepared, Refusal> {
    let (collective, mode) = (arguments.collective(), arguments.form.mode);
    let team = communicator.team(&runtime.context)?;
    let (me, ranks) = (team.rank(), team.size());
    let root = arguments.root().unwrap_or(0);
    let Some(root) = usize::try_from(root).ok().filter(|root| *root < ranks) else {
        return Err(Failure::new(abi::ERR_ROOT, format!("root {root} is outside a communicator of {ranks}")).into());
    };
    let buffers = collective.buffers(root == me, arguments.asks_for_in_place());
    let [send, receive] = [Slot::Src, Slot::Dst].map(|slot| Reader::new(arguments, runtime.datatypes, slot));
    let part = Part { send, receive, buffers, me, ranks };
    let mut operation = Operation {
        root,
        site,
        is_persistent: mode == Mode::Persistent,
        will_wait: mode == Mode::Blocking,
        ..Operation::new(collective)
    };
    if buffers.is_in_place {
        operation.aliasing = if matches!(collective, ReduceScatter | ReduceScatterv) {
            Aliasing::InPlaceAtStart
        } else {
            Aliasing::InPlace
        };
    }

    let reduction = if collective.reduces() { Some(Reduction::of(runtime, arguments)?) } else { None };
    let mut dst_role = Role { is_read: buffers.is_in_place, is_written: true };
    let neighbors;
    let data = if let Some(reduction) = &reduction {
        (operation.element, operation.op) = reduction.element();
        dst_role.is_written = collective != Exscan || me != 0;
        part.reduced(collective == ReduceScatterv, operation.element.size(), dst_role)?
    } else if collective == NeighborAlltoallv {
        let neighborhood = communicator.neighborhood()?;
        neighbors = Neighbors { targets: &neighborhood.targets, sources: &neighborhood.sources };
        operation.neighbors = &neighbors;
        let (src, src_blocks) = send.listed_blocks(neighborhood.sent_blocks.iter().copied())?;
        let (dst, dst_blocks) = receive.listed_blocks(neighborhood.received_blocks.iter().copied())?;
        Data { src, dst, bytes: 0, src_blocks, dst_blocks }
    } else if collective.is_uneven() {
        part.uneven()?
    } else {
        if collective == Bcast && root == me {
            dst_role = Role { is_read: true, is_written: false };
        }
        part.even()?
    };

    let Data { src, dst, bytes, mut src_blocks, mut dst_blocks } = data;
    let counted_bytes = data_bytes(src.len(), &src_blocks).max(data_bytes(dst.len(), &dst_blocks));
    let need = match &reduction {
        Some(Reduction::Located(pair, _)) => Need::Located(*pair),
        Some(Reduction::User(..)) => Need::HostMemory,
        Some(Reduction::Kernel(..)) | None => Need::Nothing,
    };
    let may_be_mixed = [(send, &src), (receive, &dst)]
        .map(|(side, buffer)| side.is_absolute() && buffer.len() > 0 && cuda::is_loaded());
    let mut buffers = Buffers { src, dst, dst_role, need, may_be_mixed };
    if !collective.reduces() {
        buffers.narrow_those_to_copy(&mut src_blocks, &mut dst_blocks);
    }
    let operation = Operation { bytes, src_blocks: &src_blocks, dst_blocks: &dst_blocks, ..operation };
    let direct_lens = buffers.direct().map(|regions| regions.map(|region| region.len()));
    let request = buffers.init(team, operation).map_err(|error| match error.kind() {
        ErrorKind::Unsupported => Refusal::Left(Reason::Settings),
        _ => Refusal::Failed(error.into()),
    })?;
    let retained = if let Some(Reduction::User(_, retained)) = reduction { Some(retained) } else { None };
    Ok(Prepared { request, bytes: counted_bytes, direct_lens, retained })
}

impl Part<'_> {
    #[inline(always)]
    fn even(self) -> Result<Data, Failure> {
        let [src_blocks, dst_blocks] = [self.buffers.src, self.buffers.dst].map(|extent| extent.blocks(self.ranks));
        let (src, dst) = (self.send.equal_blocks(src_blocks)?, self.receive.equal_blocks(dst_blocks)?);
        let block_of = |buffer: &Buffer, blocks: usize| if blocks > 1 { buffer.len() / blocks } else { buffer.len() };
        let bytes = if dst_blocks > 0 { block_of(&dst, dst_blocks) } else { block_of(&src, src_blocks) };
        if src.len() != bytes * src_blocks {
            let sent = block_of(&src, src_blocks);
            let class = if sent > bytes { abi::ERR_TRUNCATE } else { abi::ERR_COUNT };
            return Err(Failure::new(
                class,
                format!("this rank sends blocks of {sent} bytes, but receives blocks of {bytes}"),
            ));
        }
        Ok(Data { src, dst, bytes, ..Data::default() })
    }

    #[inline(never)]
    fn uneven(self) -> Result<Data, Failure> {
        let read = |reader: Reader, extent: Extent| match extent {
            Extent::PerRank => reader.listed_blocks(0..self.ranks),
            Extent::One | Extent::Absent => Ok((reader.equal_blocks(extent.blocks(self.ranks))?, Vec::new())),
        };
        let (src, src_blocks) = read(self.send, self.buffers.src)?;
        let (dst, dst_blocks) = read(self.receive, self.buffers.dst)?;
        let bytes = match (self.buffers.input, self.buffers.output) {
            (Extent::One, _) if self.buffers.is_in_place => dst_blocks[self.me].len,
            (Extent::One, _) => src.len(),
            (_, Extent::One) if self.buffers.is_in_place => src_blocks[self.me].len,
            (_, Extent::One) => dst.len(),
            _ => 0,
        };
        Ok(Data { src, dst, bytes, src_blocks, dst_blocks })
    }

    /// The engine's elements have `element_bytes`, whatever the caller's have.
    #[inline(always)]
    fn reduced(self, has_counts: bool, element_bytes: usize, dst_role: Role) -> Result<Data, Failure> {
        let bytes_of = |count: usize| count.checked_mul(element_bytes).ok_or_else(too_large);
        let own = self.send.count(self.me)?;
        let counts: Vec<usize> = if has_counts {
            (0..self.ranks).map(|rank| self.send.count(rank)).collect::<Result<_, _>>()?
        } else {
            Vec::new()
        };
        let all = match self.buffers.input {
            Extent::PerRank if has_counts => counts.iter().fold(0, |sum: usize, count| sum.saturating_add(*count)),
            Extent::PerRank => own.saturating_mul(self.ranks),
            Extent::One | Extent::Absent => own,
        };
        bytes_of(all)?;
        let count_of = |extent: Extent| match extent {
            Extent::Absent => 0,
            Extent::One => own,
            Extent::PerRank => all,
        };
        let src = self.send.elements(count_of(self.buffers.src))?;
        // The first rank of an exscan need not have an output, but the engine expects room for one.
        let dst = if dst_role.is_read || dst_role.is_written { self.receive } else { self.send }
            .elements(count_of(self.buffers.dst))?;
        let src_blocks = back_to_back(self.buffers.input_slot, counts.iter().map(|count| count * element_bytes));
        Ok(Data { src, dst, bytes: own * element_bytes, src_blocks, dst_blocks: Vec::new() })
    }
}
