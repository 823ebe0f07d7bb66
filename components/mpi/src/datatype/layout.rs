//! Where the data of a datatype or a buffer lies, as a tree that stays as small as the constructors that made it.

use std::ops::Range;
use std::sync::Arc;

use allhands_core::cuda::Rows;

/// Offsets are from an element's origin, or for a buffer from address zero.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    offset: isize,
    /// The bytes of data.
    size: usize,
    /// From the lowest byte of data to the highest, before `offset` is added.
    bounds: Range<isize>,
    shape: Shape,
}

#[derive(Clone, Debug, Default)]
enum Shape {
    #[default]
    Contiguous,
    Repeated {
        stride: isize,
        item: Arc<Layout>,
    },
    Listed(Arc<[Part]>),
}

#[derive(Debug)]
struct Part {
    /// The bytes of data in earlier parts.
    before: usize,
    layout: Layout,
}

impl Layout {
    pub fn contiguous(size: usize) -> Self {
        Self { offset: 0, size, bounds: 0..size as isize, shape: Shape::Contiguous }
    }

    pub fn shifted(self, bytes: isize) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    pub fn repeated(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        let shape = match &self.shape {
            _ if size == 0 => return Self::default(),
            _ if count == 1 => return self.clone(),
            Shape::Contiguous if stride == self.size as isize => Shape::Contiguous,
            Shape::Repeated { stride: inner, item } if inner * (self.size / item.size) as isize == stride => {
                self.shape.clone()
            }
            _ => Shape::Repeated { stride, item: Arc::new(Self { offset: 0, ..self.clone() }) },
        };
        let last = (count - 1) as isize * stride;
        Self {
            offset: self.offset,
            size,
            bounds: self.bounds.start + last.min(0)..self.bounds.end + last.max(0),
            shape,
        }
    }

    pub fn listed(layouts: impl IntoIterator<Item = Self>) -> Self {
        let mut parts: Vec<Part> = Vec::new();
        let mut size = 0;
        for layout in layouts.into_iter().filter(|layout| layout.size > 0) {
            let before = size;
            size += layout.size;
            match parts.last_mut() {
                Some(Part { layout: last, .. })
                    if last.start().is_some() && layout.start() == Some(last.bounds().end) =>
                {
                    *last = Self::contiguous(last.size + layout.size).shifted(last.offset);
                }
                _ => parts.push(Part { before, layout }),
            }
        }
        if parts.len() < 2 {
            return parts.pop().map(|part| part.layout).unwrap_or_default();
        }
        let all_bounds = parts.iter().map(|part| part.layout.bounds());
        let bounds = all_bounds.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or_default();
        Self { offset: 0, size, bounds, shape: Shape::Listed(parts.into()) }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn bounds(&self) -> Range<isize> {
        self.bounds.start.wrapping_add(self.offset)..self.bounds.end.wrapping_add(self.offset)
    }

    /// Where the data starts, if it has no gaps and is in order.
    #[inline]
    pub fn start(&self) -> Option<isize> {
        matches!(self.shape, Shape::Contiguous).then_some(self.offset)
    }

    /// The offsets from this byte of the data up to the next gap.
    pub fn run_at(&self, byte: usize) -> Range<isize> {
        let (run, shift) = match &self.shape {
            Shape::Contiguous => (byte as isize..self.size as isize, 0),
            Shape::Repeated { stride, item } => (item.run_at(byte % item.size), (byte / item.size) as isize * stride),
            Shape::Listed(parts) => {
                let Part { before, layout } = &parts[parts.partition_point(|part| part.before <= byte) - 1];
                (layout.run_at(byte - before), 0)
            }
        };
        let shift = shift.wrapping_add(self.offset);
        run.start.wrapping_add(shift)..run.end.wrapping_add(shift)
    }

    /// Gives, in order, the memory that holds these bytes of the data.
    pub fn visit(&self, origin: usize, data: Range<usize>, visit: &mut impl FnMut(Rows)) {
        let origin = origin.wrapping_add_signed(self.offset);
        match &self.shape {
            _ if data.is_empty() => {}
            Shape::Contiguous => visit(Rows { address: origin + data.start, len: data.len(), count: 1, stride: 0 }),
            Shape::Repeated { stride, item } => item.visit_repeated(origin, *stride, data, visit),
            Shape::Listed(parts) => {
                let first = parts.partition_point(|part| part.before <= data.start) - 1;
                for Part { before, layout } in parts[first..].iter().take_while(|part| part.before < data.end) {
                    layout.visit(origin, data.start.saturating_sub(*before)..layout.size.min(data.end - before), visit);
                }
            }
        }
    }

    fn visit_repeated(&self, origin: usize, stride: isize, data: Range<usize>, visit: &mut impl FnMut(Rows)) {
        let mut address = origin.wrapping_add_signed((data.start / self.size) as isize * stride);
        let mut skipped = data.start % self.size;
        let mut left = data.len();
        while left > 0 {
            let mut count = 1;
            if skipped == 0 && left >= self.size && self.start().is_some() {
                count = left / self.size;
                visit(Rows { address, len: self.size, count, stride });
                left -= count * self.size;
            } else {
                let len = left.min(self.size - skipped);
                self.visit(address, skipped..skipped + len, visit);
                left -= len;
                skipped = 0;
            }
            address = address.wrapping_add_signed(count as isize * stride);
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const ORIGIN: usize = 1 << 30;

    /// With the offset of each of its bytes.
    fn random_layout(random: &mut Rng, depth: u32) -> (Layout, Vec<isize>) {
        let (layout, offsets) = match if depth == 0 { 0 } else { random.u8(..3) } {
            0 => {
                let size = random.usize(..5);
                (Layout::contiguous(size), (0..size as isize).collect())
            }
            1 => {
                let (item, offsets) = random_layout(random, depth - 1);
                let (count, stride) = (random.isize(0..4), random.isize(-4..9));
                let all = (0..count).flat_map(|index| offsets.iter().map(move |offset| offset + index * stride));
                (item.repeated(count as usize, stride), all.collect())
            }
            _ => {
                let (parts, offsets): (Vec<_>, Vec<_>) =
                    (0..random.u8(..4)).map(|_| random_layout(random, depth - 1)).unzip();
                (Layout::listed(parts), offsets.concat())
            }
        };
        let shift = random.isize(-3..4);
        (layout.shifted(shift), offsets.into_iter().map(|offset| offset + shift).collect())
    }

    #[test]
    fn any_range_of_any_tree_is_found_byte_for_byte() {
        let random = &mut Rng::with_seed(1);
        for _ in 0..20_000 {
            let (layout, offsets) = random_layout(random, 4);
            assert_eq!(layout.size(), offsets.len());
            if let (Some(lowest), Some(highest)) = (offsets.iter().min(), offsets.iter().max()) {
                assert_eq!(layout.bounds(), *lowest..highest + 1);
            }
            let start = random.usize(..=offsets.len());
            let range = start..random.usize(start..=offsets.len());
            if start < offsets.len() {
                let run: Vec<_> = layout.run_at(start).collect();
                assert!(!run.is_empty() && offsets[start..].starts_with(&run), "{layout:?}");
            }
            let mut found = Vec::new();
            layout.visit(ORIGIN, range.clone(), &mut |Rows { address, len, count, stride }| {
                let starts = (0..count as isize).map(|row| address as isize - ORIGIN as isize + row * stride);
                found.extend(starts.flat_map(|start| start..start + len as isize));
            });
            assert_eq!(found, offsets[range], "{layout:?}");
        }
    }
}
