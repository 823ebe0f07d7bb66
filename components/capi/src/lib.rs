//! `libucc.so.1`: the 37 functions of UCC's API.
//!
//! The headers in `include/` state each function's contract. The one safety argument throughout this crate is that
//! callers keep to it: handles come from this library and are not yet released, and pointers are valid for the fields
//! that their mask and the call select. Structures are read field by field, since the rest is often uninitialised.

mod abi;
mod arguments;
mod collective;
mod config;
mod context;
mod datatype;
mod engine;
mod guard;
mod library;
mod loader;
mod masks;
mod memory_map;
mod oob;
mod packing;
mod recent;
mod team;
