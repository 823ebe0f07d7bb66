//! The collectives that UCC has. The Rust API has released this list as an exhaustive enum, so it never grows.

use std::fmt;

use crate::Collective;

macro_rules! ucc_collectives {
    ($($variant:ident)*) => {
        /// One of the 16 collectives that UCC has. The discriminant is its bit number in UCC's ABI.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[allow(missing_docs, reason = "they have the standard's names")]
        pub enum UccCollective {
            $($variant,)*
        }

        impl UccCollective {
            /// Every kind, indexed by discriminant.
            pub const ALL: [Self; 16] = [$(Self::$variant),*];

            #[inline]
            const fn kind(self) -> Collective {
                match self {
                    $(Self::$variant => Collective::$variant,)*
                }
            }
        }
    };
}

ucc_collectives! {
    Allgather Allgatherv Allreduce Alltoall Alltoallv Barrier Bcast Fanin
    Fanout Gather Gatherv Reduce ReduceScatter ReduceScatterv Scatter Scatterv
}

impl UccCollective {
    /// The name used in settings and on the command line.
    pub const fn name(self) -> &'static str {
        self.kind().name()
    }

    /// Looks a kind up by name, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.get(Collective::from_name(name)? as usize).copied()
    }

    /// Whether the call takes a reduction operation.
    pub const fn reduces(self) -> bool {
        self.kind().reduces()
    }

    /// Whether the call takes a root.
    pub const fn is_rooted(self) -> bool {
        self.kind().is_rooted()
    }

    /// Whether the call only synchronises.
    pub const fn is_dataless(self) -> bool {
        self.kind().is_dataless()
    }

    /// Whether blocks have their own sizes: the v-forms.
    pub const fn is_uneven(self) -> bool {
        self.kind().is_uneven()
    }
}

impl From<UccCollective> for Collective {
    #[inline]
    fn from(collective: UccCollective) -> Self {
        collective.kind()
    }
}

impl fmt::Display for UccCollective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_lists_number_them_alike() {
        for collective in UccCollective::ALL {
            assert_eq!(collective as usize, collective.kind() as usize);
            assert_eq!(UccCollective::from_name(collective.name()), Some(collective));
        }
        assert_eq!(UccCollective::from_name("scan"), None);
    }
}
