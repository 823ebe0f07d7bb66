//! Checks a collective's arrays against each other, and turns them into an operation.

use allhands_core::Collective::{self, *};
use allhands_core::{Aliasing, Datatype, Element, Extent, Op, Operation, Region, Sharing, Slot, Span};
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::{Argument, Array, Dtype};
use crate::error::LayoutError;
use crate::request::Memory;
use crate::stream::{Stream, Target};

/// As the caller gives them. A collective with counts is the v-form.
pub struct Arguments<'a, 'py> {
    pub name: &'a str,
    pub src: Option<&'a Bound<'py, PyAny>>,
    pub dst: Option<&'a Bound<'py, PyAny>>,
    pub op: &'a str,
    pub root: isize,
    pub src_counts: Option<Vec<isize>>,
    pub dst_counts: Option<Vec<isize>>,
    pub stream: Option<Stream>,
}

/// A call whose arguments fit.
pub struct Checked {
    /// Without the blocks.
    operation: Operation<'static>,
    src_blocks: Vec<Span>,
    dst_blocks: Vec<Span>,
    pub memory: Memory,
    pub target: Option<Target>,
}

/// The input or the output.
struct Side {
    argument: Argument,
    extent: Extent,
    array: Option<Array>,
    /// Of a v-form.
    blocks: Vec<Span>,
}

impl Checked {
    pub fn new(py: Python<'_>, arguments: Arguments, me: usize, ranks: usize) -> PyResult<Self> {
        let named = Collective::from_name(arguments.name).filter(|it| !it.is_uneven());
        let named =
            named.ok_or_else(|| PyValueError::new_err(format!("there is no collective {:?}", arguments.name)))?;
        let has_counts = arguments.src_counts.is_some() || arguments.dst_counts.is_some();
        let mut operation = Operation::new(if has_counts { uneven_form(named) } else { named });
        operation.root = member(named.name(), "root", arguments.root, ranks)?;
        let is_root = operation.root == me;
        let is_in_place =
            arguments.src.is_none() && (named.is_scan() || matches!(named, Allreduce | Reduce | Alltoall));
        let buffers = named.buffers(is_root, is_in_place);

        let has_one_array = is_in_place || named.buffer_rules().sharing == Sharing::Always;
        let argument = |name, is_written| Argument {
            function: named.name(),
            name: if has_one_array { "array" } else { name },
            is_written,
        };
        // Off the root, the one array of a reduce in place is its input.
        let input = arguments.src.or(arguments.dst.filter(|_| is_in_place));
        let mut src = Side::new(argument("src", false), buffers.src, input, arguments.stream)?;
        let mut dst =
            Side::new(argument("dst", !(named == Bcast && is_root)), buffers.dst, arguments.dst, arguments.stream)?;
        let target = Target::of(named.name(), arguments.stream, &[src.array.as_ref(), dst.array.as_ref()])?;
        operation.may_be_on_device = target.is_some();
        let dtype = common_dtype(&src, &dst)?;
        if has_counts {
            src.divide(Slot::Src, arguments.src_counts, ranks)?;
            dst.divide(Slot::Dst, arguments.dst_counts, ranks)?;
        }
        operation.bytes = own_bytes(&src, &dst, me, ranks)?;
        (operation.src, operation.dst) = (src.region(), dst.region());
        if named.reduces() {
            (operation.element, operation.op) =
                reduction(if src.array.is_some() { &src } else { &dst }, dtype, arguments.op)?;
        } else if let Dtype::Number(datatype) = dtype {
            operation.element = Element::Builtin(datatype);
        }
        if buffers.is_in_place {
            operation.aliasing = Aliasing::InPlace;
        }
        let mut copy = Vec::new();
        if !resolve_overlap(&mut operation, me, &dst.blocks) {
            match target {
                Some(target) => operation.src = src.copy_on_device(py, target.stream)?,
                None => copy = copy_on_host(&mut operation.src)?,
            }
        }
        let memory = Memory { arrays: [src.array, dst.array], _copy: copy };
        Ok(Self { operation, src_blocks: src.blocks, dst_blocks: dst.blocks, memory, target })
    }

    pub fn operation(&self) -> Operation<'_> {
        Operation { src_blocks: &self.src_blocks, dst_blocks: &self.dst_blocks, ..self.operation }
    }
}

/// Checks a rank that the caller has given.
pub fn member(function: &str, name: &str, rank: isize, ranks: usize) -> PyResult<usize> {
    let outside =
        || PyValueError::new_err(format!("{function}: {name} is {rank}, but the team has ranks 0 to {}", ranks - 1));
    usize::try_from(rank).ok().filter(|rank| *rank < ranks).ok_or_else(outside)
}

fn uneven_form(collective: Collective) -> Collective {
    match collective {
        Allgather => Allgatherv,
        Alltoall => Alltoallv,
        Gather => Gatherv,
        ReduceScatter => ReduceScatterv,
        Scatter => Scatterv,
        other => other,
    }
}

impl Side {
    /// An object that the call has no use for on this rank is not looked at.
    fn new(
        argument: Argument,
        extent: Extent,
        object: Option<&Bound<'_, PyAny>>,
        stream: Option<Stream>,
    ) -> PyResult<Self> {
        let array = match (extent, object) {
            (Extent::Absent, _) => None,
            (_, Some(object)) => Some(Array::of(object, argument, stream)?),
            (_, None) => return Err(PyTypeError::new_err(format!("{argument} is None, but this rank needs one"))),
        };
        Ok(Self { argument, extent, array, blocks: Vec::new() })
    }

    fn region(&self) -> Region {
        self.array.as_ref().map(|array| array.region).unwrap_or_default()
    }

    /// Replaces an input that overlaps the output.
    fn copy_on_device(&mut self, py: Python<'_>, stream: Stream) -> PyResult<Region> {
        let copy = self.array.as_ref().expect("it overlaps").copy_on(py, stream, self.argument)?;
        let refusal = || LayoutError::new_err(format!("{} overlaps dst on the GPU; pass a copy of it", self.argument));
        Ok(self.array.insert(copy.ok_or_else(refusal)?).region)
    }

    /// Lays a v-form's blocks out back to back.
    fn divide(&mut self, slot: Slot, counts: Option<Vec<isize>>, ranks: usize) -> PyResult<()> {
        let (Some(array), Extent::PerRank) = (&self.array, self.extent) else { return Ok(()) };
        let refusal = |why: String| PyValueError::new_err(format!("{} {why}", self.argument));
        let counts = counts.unwrap_or_default();
        if counts.len() != ranks {
            return Err(refusal(format!("has {} counts, but the team has {ranks} ranks", counts.len())));
        } else if let Some(negative) = counts.iter().find(|count| **count < 0) {
            return Err(refusal(format!("has a count of {negative}")));
        }
        let total: i128 = counts.iter().map(|count| *count as i128).sum();
        if total != array.len() as i128 {
            return Err(refusal(format!("has {} elements, but its counts add up to {total}", array.len())));
        }
        let mut offset = 0;
        for len in counts.into_iter().map(|count| count as usize * array.dtype.size()) {
            self.blocks.push(Span::new(slot, offset, len));
            offset += len;
        }
        Ok(())
    }

    /// The bytes in this rank's own block.
    fn own_bytes(&self, me: usize, ranks: usize) -> PyResult<Option<usize>> {
        let Some(array) = &self.array else { return Ok(None) };
        let blocks = self.extent.blocks(ranks);
        match self.blocks.get(me) {
            Some(block) => Ok(Some(block.len)),
            None if array.len() % blocks == 0 => Ok(Some(array.region.len() / blocks)),
            None => Err(PyValueError::new_err(format!(
                "{} has {} elements, which {ranks} ranks cannot share equally",
                self.argument,
                array.len()
            ))),
        }
    }
}

fn common_dtype(src: &Side, dst: &Side) -> PyResult<Dtype> {
    match [src, dst].map(|side| side.array.as_ref().map(|array| array.dtype)) {
        [Some(input), Some(output)] if input != output => {
            Err(PyTypeError::new_err(format!("{} holds {output}, but src holds {input}", dst.argument)))
        }
        [input, output] => Ok(input.or(output).unwrap_or(Dtype::Number(Datatype::Uint8))),
    }
}

/// What [`Operation::bytes`] is.
fn own_bytes(src: &Side, dst: &Side, me: usize, ranks: usize) -> PyResult<usize> {
    let (input, output) = (src.own_bytes(me, ranks)?, dst.own_bytes(me, ranks)?);
    if let (Some(input), Some(output), Some(array)) = (input, output, &dst.array)
        && input != output
    {
        let [has, needs] = [output, input].map(|bytes| bytes / array.dtype.size());
        let each = |side: &Side| match side.extent {
            Extent::PerRank if side.blocks.is_empty() => " for each rank",
            Extent::PerRank => " for this rank",
            Extent::One | Extent::Absent => "",
        };
        let message = format!("{} has {has} elements{}, but src has {needs}{}", dst.argument, each(dst), each(src));
        return Err(PyValueError::new_err(message));
    }
    let is_alltoallv = !dst.blocks.is_empty() && src.extent != Extent::One;
    Ok(if is_alltoallv { 0 } else { input.or(output).unwrap_or(0) })
}

fn reduction(side: &Side, dtype: Dtype, name: &str) -> PyResult<(Element<'static>, Op)> {
    let function = side.argument.function;
    let op = Op::from_name(name).filter(|op| !matches!(op, Op::Maxloc | Op::Minloc)).ok_or_else(|| {
        let choices = "sum, prod, min, max, avg, land, lor, lxor, band, bor and bxor";
        PyValueError::new_err(format!("{function}: op is {name:?}; the choices are {choices}"))
    })?;
    let reduction = match (dtype, op) {
        (Dtype::Number(datatype), _) => Some((Element::Builtin(datatype), op)),
        // As in NumPy and PyTorch.
        (Dtype::Bool, Op::Sum) => Some((Element::Bool, Op::Lor)),
        (Dtype::Bool, Op::Prod) => Some((Element::Bool, Op::Land)),
        (Dtype::Bool, _) => Some((Element::Bool, op)),
        (Dtype::Other(_), _) => None,
    };
    let undefined = || PyTypeError::new_err(format!("{} holds {dtype}, for which {op} is not defined", side.argument));
    reduction.filter(|(element, op)| element.reducer(*op).is_some()).ok_or_else(undefined)
}

/// An input that shares memory with the output is used in place where the engine can. If not, this gives `false`.
fn resolve_overlap(operation: &mut Operation, me: usize, dst_blocks: &[Span]) -> bool {
    let Operation { collective, src, dst, bytes, .. } = *operation;
    let end = |region: Region| region.address() + region.len();
    if src.address().max(dst.address()) >= end(src).min(end(dst)) {
        return true;
    }
    let offset_in_place = match collective {
        Allreduce | Reduce | Scan | Exscan | Alltoall => Some(0),
        Allgather | Gather => Some(me * bytes),
        Allgatherv | Gatherv => Some(dst_blocks[me].offset),
        _ => None,
    };
    if offset_in_place.is_some_and(|offset| src.address() == dst.address() + offset) {
        (operation.aliasing, operation.src) = (Aliasing::InPlace, Region::default());
        return true;
    }
    false
}

/// Makes `src` the region of the copy that it gives.
fn copy_on_host(src: &mut Region) -> PyResult<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(src.len())
        .map_err(|_| PyMemoryError::new_err("no memory to copy a src that overlaps dst"))?;
    // SAFETY: the input's array is alive. The call keeps the copy until it has ended.
    unsafe {
        copy.extend_from_slice(std::slice::from_raw_parts(src.start(), src.len()));
        *src = Region::new(copy.as_ptr(), copy.len());
    }
    Ok(copy)
}
