//! Holds the source to the map in `src/lib.rs`: imports run one way, and the core does no I/O.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::fs;
use std::path::{Path, PathBuf};

const MAP: &str = include_str!("../src/lib.rs");

fn modules(map: &str) -> Vec<&str> {
    map.lines().filter_map(|line| Some(line.strip_prefix("mod ")?.split_once("; //")?.0)).collect()
}

/// Each file of a module, without its tests.
fn sources(path: PathBuf) -> Vec<(PathBuf, String)> {
    if ["tests", "testing", "interop"].iter().any(|name| path.file_stem().unwrap() == *name) {
        return Vec::new();
    }
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| sources(entry.unwrap().path())).collect();
    }
    let file = if path.extension().is_some() { path } else { path.with_extension("rs") };
    let code = fs::read_to_string(&file).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
    vec![(file, code)]
}

fn assert_free_of(module: &str, forbidden: &[String]) {
    for (file, code) in sources(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module)) {
        let grouped =
            code.lines().filter_map(|line| line.strip_prefix("use crate::{")).flat_map(|names| names.split([',', '}']));
        let code = grouped.fold(code.clone(), |code, name| format!("{code} crate::{};", name.trim()));
        for name in forbidden {
            let used =
                code.match_indices(name).any(|(at, _)| !code[at + name.len()..].starts_with(char::is_alphanumeric));
            assert!(!used, "{} uses {name}", file.display());
        }
    }
}

#[test]
fn a_module_imports_only_from_those_listed_after_it() {
    let modules = modules(MAP);
    assert!(modules.len() > 10);
    for (at, module) in modules.iter().enumerate() {
        assert_free_of(module, &modules[..at].iter().map(|above| format!("crate::{above}")).collect::<Vec<_>>());
    }
}

#[test]
fn the_core_has_no_socket_file_clock_or_randomness() {
    let effects =
        ["tokio", "std::fs", "TcpStream", "UdpSocket", "rusqlite", "::now()", "new_v4", "fastrand", "rand::fill"];
    for module in modules(MAP.split_once("// The core").unwrap().1) {
        assert_free_of(module, &effects.map(String::from));
    }
}
