//! Lets one plan serve blocks of other sizes and places.
//!
//! The plan is built for placeholder blocks that lie apart and are at least as long as the real ones. [`Plan::bind`]
//! notes which task uses which, and [`Plan::resize`] puts real blocks in their places. The edges stay, so real blocks
//! must overlap no more than the placeholders do.

use std::collections::HashMap;

use crate::{Input, Plan, Slot, Span};

/// Which of a plan's spans stand for which blocks.
#[derive(Clone, Debug)]
pub struct Bindings(Vec<Binding>);

#[derive(Clone, Copy, Debug)]
struct Binding {
    task: u32,
    /// Which of the task's inputs it is. `None` for the output.
    input: Option<u32>,
    block: u32,
}

impl Plan {
    /// `None` unless the plan has one fragment, and uses the caller's buffers only in whole blocks.
    pub fn bind(&self, placeholders: impl IntoIterator<Item = Span>) -> Option<Bindings> {
        let blocks: HashMap<Span, u32> = placeholders.into_iter().zip(0..).collect();
        let mut bindings = Vec::new();
        for (id, task) in (0..).zip(&self.body.tasks) {
            let inputs = (0..).zip(&task.inputs).filter_map(|(place, input)| match input {
                Input::Local(span) => Some((*span, Some(place))),
                Input::Peer(_) => None,
            });
            for (span, input) in inputs.chain(task.output.map(|span| (span, None))) {
                if span.slot != Slot::Scratch {
                    bindings.push(Binding { task: id, input, block: *blocks.get(&span)? });
                }
            }
        }
        (self.fragments() == 1).then_some(Bindings(bindings))
    }

    /// `block` gives the real block for each placeholder, by its place among them. Gives how far the plan then
    /// reaches into [`Slot::Src`] and [`Slot::Dst`].
    #[inline]
    pub fn resize(&mut self, bindings: &Bindings, block: impl Fn(usize) -> Span) -> [usize; 2] {
        let mut extents = [0; 2];
        for binding in &bindings.0 {
            let span = block(binding.block as usize);
            let task = &mut self.body.tasks[binding.task as usize];
            task.len = span.len;
            match binding.input {
                Some(place) => task.inputs[place as usize] = Input::Local(span),
                None => task.output = Some(span),
            }
            if span.len > 0 {
                let extent = &mut extents[usize::from(span.slot == Slot::Dst)];
                *extent = span.end().max(*extent);
            }
        }
        extents
    }
}
