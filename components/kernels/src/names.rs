//! Datatypes and operations, numbered and named as in UCC.

use std::fmt;

macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Every value, at the index of its discriminant.
            pub const ALL: [Self; [$($text),*].len()] = [$(Self::$variant),*];

            /// UCC's name for this value.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            /// The value with this name, in any case.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|value| value.name().eq_ignore_ascii_case(name))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.name())
            }
        }
    };
}

named_enum! {
    /// The type of a buffer's elements. The discriminant is UCC's index.
    Datatype {
        /// Signed 8-bit integer.
        Int8 = "int8",
        /// Signed 16-bit integer.
        Int16 = "int16",
        /// Signed 32-bit integer.
        Int32 = "int32",
        /// Signed 64-bit integer.
        Int64 = "int64",
        /// Signed 128-bit integer.
        Int128 = "int128",
        /// Unsigned 8-bit integer.
        Uint8 = "uint8",
        /// Unsigned 16-bit integer.
        Uint16 = "uint16",
        /// Unsigned 32-bit integer.
        Uint32 = "uint32",
        /// Unsigned 64-bit integer.
        Uint64 = "uint64",
        /// Unsigned 128-bit integer.
        Uint128 = "uint128",
        /// IEEE 754 binary16.
        Float16 = "float16",
        /// IEEE 754 binary32.
        Float32 = "float32",
        /// IEEE 754 binary64.
        Float64 = "float64",
        /// The upper half of a binary32.
        Bfloat16 = "bfloat16",
        /// C's `long double`. That is the x87 80-bit format padded to 16 bytes on x86-64, and binary128 on AArch64.
        Float128 = "float128",
        /// Two `Float32`, the real part first.
        Float32Complex = "float32_complex",
        /// Two `Float64`, the real part first.
        Float64Complex = "float64_complex",
        /// Two `Float128`, the real part first.
        Float128Complex = "float128_complex",
    }
}

named_enum! {
    /// How a reduction combines elements. The discriminant is UCC's index.
    ///
    /// A result of only one term, as at the start of a scan, is that term unchanged, also under a logical operation.
    Op {
        /// Sum. Integers wrap.
        Sum = "sum",
        /// Product. Integers wrap.
        Prod = "prod",
        /// Maximum. A NaN wins, and +0 is above -0.
        Max = "max",
        /// Minimum. A NaN wins, and -0 is below +0.
        Min = "min",
        /// Logical and, giving 0 or 1.
        Land = "land",
        /// Logical or, giving 0 or 1.
        Lor = "lor",
        /// Logical exclusive or, giving 0 or 1.
        Lxor = "lxor",
        /// Bitwise and.
        Band = "band",
        /// Bitwise or.
        Bor = "bor",
        /// Bitwise exclusive or.
        Bxor = "bxor",
        /// Maximum of values that come with a location. A NaN wins, and of equal values the lowest location.
        Maxloc = "maxloc",
        /// Minimum of values that come with a location. A NaN wins, and of equal values the lowest location.
        Minloc = "minloc",
        /// Sum divided by the number of contributions.
        Avg = "avg",
    }
}

impl Datatype {
    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 | Self::Float32Complex => 8,
            Self::Int128 | Self::Uint128 | Self::Float128 | Self::Float64Complex => 16,
            Self::Float128Complex => 32,
        }
    }
}
