//! Collectives on vectors whose lengths the receivers do not know. Each takes two calls: the lengths, and the data.

use crate::{Call, Error, ErrorKind, Pod, Result, Team};

impl Team {
    /// Gives every member the root's `values`, however many they are.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let mut text = if world.rank() == 0 { b"steps = 100".to_vec() } else { Vec::new() };
    /// world.bcast_vec(&mut text, 0)?;
    /// assert_eq!(text, b"steps = 100");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bcast_vec<T: Pod>(&self, values: &mut Vec<T>, root: usize) -> Result<()> {
        let mut len = values.len();
        self.run(Call::bcast(&mut len, root))?;
        self.resize(values, len)?;
        self.bcast(values, root)
    }

    /// Gives the root each member's `values`, in rank order. The others get no vectors.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let found = world.gather_vecs(&vec![7; world.rank() + 1], 0)?;
    /// assert!(world.rank() != 0 || found[0] == [7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn gather_vecs<T: Pod>(&self, values: &[T], root: usize) -> Result<Vec<Vec<T>>> {
        let mut counts = vec![0; if self.rank() == root { self.size() } else { 0 }];
        self.run(Call::gather(&values.len(), &mut counts, root))?;
        self.receive_vecs(&counts, |all| self.run(Call::gatherv(values, all, &counts, root)))
    }

    /// Gives every member each member's `values`, in rank order.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let found = world.allgather_vecs(&vec![7; world.rank() + 1])?;
    /// assert!(found.iter().map(Vec::len).eq(1..=world.size()));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn allgather_vecs<T: Pod>(&self, values: &[T]) -> Result<Vec<Vec<T>>> {
        let counts = self.allgather_one(values.len())?;
        self.receive_vecs(&counts, |all| self.run(Call::allgatherv(values, all, &counts)))
    }

    /// Sends each member its one of `parts`, and gives what each has sent here.
    ///
    /// ```
    /// # use allhands::*; let world = Context::from_env()?.world();
    /// let parts = Vec::from_iter((0..world.size()).map(|rank| vec![world.rank(); rank + 1]));
    /// assert_eq!(world.alltoall_vecs(&parts)?[0], vec![0; world.rank() + 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn alltoall_vecs<T: Pod>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        if parts.len() != self.size() {
            return Err(Error::invalid(format!(
                "alltoall: {} parts were given for {} ranks",
                parts.len(),
                self.size()
            )));
        }
        let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
        let sent_counts: Vec<_> = parts.iter().map(|part| part.len()).collect();
        let mut counts = vec![0; self.size()];
        self.run(Call::alltoall(&sent_counts, &mut counts))?;
        self.receive_vecs(&counts, |all| self.run(Call::alltoallv(&parts.concat(), &sent_counts, all, &counts)))
    }

    /// Has `receive` fill packed blocks with these counts, and takes them apart.
    fn receive_vecs<T: Pod>(
        &self,
        counts: &[usize],
        receive: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Vec<Vec<T>>> {
        let mut all = Vec::new();
        self.resize(&mut all, counts.iter().copied().fold(0, usize::saturating_add))?;
        receive(&mut all)?;
        let mut rest = &all[..];
        Ok(counts.iter().map(|count| rest.split_off(..*count).expect("the counts add up").to_vec()).collect())
    }

    /// Without the memory, it fails the team: the other members would wait for the second call for ever.
    fn resize<T: Pod>(&self, values: &mut Vec<T>, len: usize) -> Result<()> {
        if values.try_reserve_exact(len.saturating_sub(values.len())).is_err() {
            let message = format!("no memory for {len} elements of {} bytes", size_of::<T>());
            self.abort(&message);
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        values.resize(len, T::zeroed());
        Ok(())
    }
}
