//! No two modules import each other, directly or in a longer circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The text of a module and all below it, without comments and unit tests.
fn code_of(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code_of(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name after each `prefix` in the code.
fn imports(code: &str, prefix: &str) -> BTreeSet<String> {
    let name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    code.split(prefix).skip(1).map(name).collect()
}

/// Checks the modules in a folder, which name each other after `prefix`, and then those in each folder below.
fn check(folder: &Path, prefix: &str) {
    let mut graph = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if path.is_dir() {
            check(&path, "super::");
        }
        if name != "lib" && name != "mod" {
            let mut used = imports(&code_of(&path), prefix);
            used.remove(&name);
            graph.insert(name, used);
        }
    }
    if prefix == "crate::" {
        // An import through the crate's root would hide which module it comes from.
        for (name, used) in &graph {
            assert!(used.iter().all(|other| graph.contains_key(other)), "{name} imports from the root: {used:?}");
        }
    }
    while let Some(leaf) = graph.keys().find(|name| !graph[*name].iter().any(|used| graph.contains_key(used))) {
        graph.remove(&leaf.clone());
    }
    assert!(graph.is_empty(), "a circle in {}: {graph:#?}", folder.display());
}

#[test]
fn the_modules_of_the_core_form_layers() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "crate::");
}
