//! A policy, then `=====` on a line, then the file `list`, which is the only one that the policy may name.

use std::fs;
use std::sync::LazyLock;

use regex::bytes::regex;
use tempfile::TempDir;

use super::check_evidence;
use crate::config::{self, Flags};
use crate::input::{cut, url};
use crate::launch::{bypass, cause, words};
use crate::target;

/// Never dropped, so `fuzz/run` points `TMPDIR` at a folder that it removes.
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

pub fn drive(input: &[u8]) {
    let (yaml, list) = cut(input, "=====\n");
    // The operator's own environment is short.
    check_variable(&String::from_utf8_lossy(&list[..list.len().min(4096)]));
    let urls = target::listed(list);
    assert_eq!(target::listed(format!("\u{feff}{}\r\n", urls.join("\r\n")).as_bytes()), urls);
    let mut outside = regex!("(?:file|declarations|extra_roots|_env)(: list\n|: \\[list\\])?").captures_iter(yaml);
    if outside.any(|named| named.get(1).is_none()) {
        return;
    }
    let path = FOLDER.path().join("policy.yaml");
    fs::write(&path, yaml).unwrap();
    fs::write(FOLDER.path().join("list"), list).unwrap();
    match config::load(&Flags { policy: Some(path), ..Flags::default() }) {
        Err(mistake) => assert!(!mistake.to_string().contains(|c: char| c.is_control() && c != '\n'), "{mistake:?}"),
        Ok(loaded) => {
            let target = url("/a");
            for policy in loaded.policy.and_clients() {
                assert!(!policy.purposes.is_empty() && policy.limits.held >= policy.limits.page);
                let pace = &policy.rules_for(target.host()).pace;
                assert!(pace.interval.least <= pace.interval.most && pace.concurrency > 0, "{pace:?}");
                check_evidence(&pace.interval.to_string());
                if let Err(refusal) = policy.blocks.check(&target, policy.purposes) {
                    assert!(!refusal.evidence.contains(char::is_control), "{refusal:?}");
                }
            }
        }
    }
}

/// As `run` reads `NO_PROXY`, its command, and the options of Java and Node.
fn check_variable(text: &str) {
    let hosts = bypass::hosts([text.to_owned()]);
    assert!(!(bypass::for_java(&hosts) + &bypass::for_chromium(&hosts)).contains(char::is_whitespace));
    check_evidence(&cause::likely_cause(&[text.into()], &hosts));
    let (java, node) = (words::quote(text), words::quote_for_node(text));
    assert_eq!(words::split_java(&format!("{java} {text}"))[0], java);
    assert_eq!(words::split_node(&format!("{node} {text}"))[0], node);
}
