use std::{env, fs};

use allhands_settings::markdown_table;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const MARK: &str = "table.rs. -->\n\n";

#[test]
fn the_manuals_table_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARK).expect("the page marks where its table starts");
    let current = format!("{prose}{MARK}{}", markdown_table());
    if env::var_os("ALLHANDS_TEST_REWRITE").is_some() {
        fs::write(PAGE, &current).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == current,
        "docs/settings.md is stale; run: ALLHANDS_TEST_REWRITE=1 cargo test -p allhands-settings manual"
    );
}
