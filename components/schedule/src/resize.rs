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
    /// Otherwise it is the task's one input.
    is_output: bool,
    block: u32,
}

impl Plan {
    /// `None` unless the plan has one fragment, folds nothing, and uses the caller's buffers only in whole blocks.
    pub fn bind(&self, placeholders: impl IntoIterator<Item = Span>) -> Option<Bindings> {
        let blocks: HashMap<Span, u32> = placeholders.into_iter().zip(0..).collect();
        let mut bindings = Vec::new();
        for (id, task) in (0..).zip(&self.body.tasks) {
            let input = match task.inputs[..] {
                [Input::Local(span)] => Some(span),
                [Input::Peer(_)] => None,
                _ => return None,
            };
            for (span, is_output) in [(input, false), (task.output, true)] {
                if let Some(span) = span.filter(|span| span.slot != Slot::Scratch) {
                    bindings.push(Binding { task: id, is_output, block: *blocks.get(&span)? });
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
            if binding.is_output {
                task.output = Some(span);
            } else {
                task.inputs[0] = Input::Local(span);
            }
            if span.len > 0 {
                let extent = &mut extents[usize::from(span.slot == Slot::Dst)];
                *extent = span.end().max(*extent);
            }
        }
        extents
    }
}
