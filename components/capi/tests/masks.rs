//! The library's masks and flags against our headers. `tests/clients/test_headers.py` compares those with UCC's.

// A cdylib cannot be linked into a test.
#[path = "../src/masks.rs"]
mod masks;

use std::collections::BTreeMap;

use bitflags::Flags;
use masks::*;

const HEADERS: [&str; 2] = [include_str!("../include/ucc/api/ucc.h"), include_str!("../include/ucc/api/ucc_def.h")];

/// The constants that start with one of `prefixes`, by the rest of their names.
fn declared(prefixes: &[&str]) -> BTreeMap<&'static str, u64> {
    let words: Vec<_> =
        HEADERS.iter().flat_map(|text| text.split([' ', ',', '\n'])).filter(|word| !word.is_empty()).collect();
    let constant = |window: &[&'static str]| {
        let [name, "=", value] = window else { return None };
        let name = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        Some((name, u64::from_str_radix(value.trim_start_matches("0x"), 16).unwrap()))
    };
    words.windows(3).filter_map(constant).collect()
}

fn defined<F: Flags<Bits: Into<u64>>>() -> BTreeMap<&'static str, u64> {
    F::FLAGS.iter().map(|flag| (flag.name(), flag.value().bits().into())).collect()
}

#[test]
fn every_flag_has_the_headers_name_and_value() {
    assert_eq!(defined::<LibFields>(), declared(&["UCC_LIB_PARAM_FIELD_"]));
    assert_eq!(defined::<LibFields>(), declared(&["UCC_LIB_ATTR_FIELD_"]));
    assert_eq!(defined::<ContextParamFields>(), declared(&["UCC_CONTEXT_PARAM_FIELD_"]));
    assert_eq!(defined::<TeamParamFields>(), declared(&["UCC_TEAM_PARAM_FIELD_"]));
    assert_eq!(defined::<TeamAttrFields>(), declared(&["UCC_TEAM_ATTR_FIELD_"]));
    assert_eq!(defined::<GenericOpsFields>(), declared(&["UCC_GENERIC_DT_OPS_FIELD_"]));
    assert_eq!(defined::<GenericOpsFlags>(), declared(&["UCC_GENERIC_DT_OPS_FLAG_"]));
    assert_eq!(defined::<CollFields>(), declared(&["UCC_COLL_ARGS_FIELD_"]));
    assert_eq!(defined::<CollFlags>(), declared(&["UCC_COLL_ARGS_FLAG_", "UCC_COLL_ARGS_HINT_"]));
    assert_eq!(defined::<PrintFlags>(), declared(&["UCC_CONFIG_PRINT_"]));
}
