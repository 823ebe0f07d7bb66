//! A library whose collectives can be timed, and Allhands as one, through its public API.

use std::cell::RefCell;

use allhands::{BufferMut, Op, Source, Team};
use anyhow::Result;

use super::describe::{self, Lists, Way};
use super::{Buffers, Call, Memory};
use crate::world::World;

/// Makes one call, and returns when it is complete.
pub type Runner<'a> = Box<dyn Fn() -> Result<()> + 'a>;

/// A library whose collectives can be timed.
pub trait Backend {
    /// What tables call it.
    fn name(&self) -> &'static str;

    /// What the library says about itself, if it is a baseline that does.
    fn version(&self) -> Option<String> {
        None
    }

    /// Refuses a call that the library lacks, before any is timed.
    fn check(&self, _call: Call, _memory: &Memory) -> Result<()> {
        Ok(())
    }

    /// A barrier that also says whether any rank passed `true`.
    fn any(&self, flag: bool) -> Result<bool>;

    /// Does what need not be timed. All ranks prepare the same calls in the same order.
    fn prepare<'a>(&'a self, call: Call, buffers: &'a Buffers) -> Result<Runner<'a>>;
}

impl Backend for World {
    fn name(&self) -> &'static str {
        "allhands"
    }

    fn any(&self, flag: bool) -> Result<bool> {
        let mut flags = [flag.into()];
        self.allreduce(Op::Bor, &mut flags)?;
        Ok(flags != [0])
    }

    fn prepare<'a>(&'a self, call: Call, buffers: &'a Buffers) -> Result<Runner<'a>> {
        describe::prepare(Blocking(&self.team), call, buffers)
    }
}

struct Blocking<'a>(&'a Team);

impl<'a> Way<'a> for Blocking<'a> {
    type Prepared = Runner<'a>;

    fn prepare<S: Source<D::Item> + 'static, D: BufferMut + 'static>(
        self,
        call: Call,
        describe: impl Fn(&Lists) -> allhands::Call<'_, S, D> + 'a,
    ) -> Result<Runner<'a>> {
        let Self(team) = self;
        let lists = Lists::of(call);
        if call.persistent {
            let request = RefCell::new(team.persistent(describe(&lists))?);
            return Ok(Box::new(move || Ok(request.borrow_mut().run()?)));
        }
        Ok(Box::new(move || Ok(team.run(describe(&lists))?)))
    }
}
