//! Politegate with real programs. `tests/interop/run` installs them and runs these tests.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail as the test does")]

mod archive;
mod auditing;
mod browser;
mod certificates;
mod clock;
mod crawl;
mod crawlers;
mod fleet;
mod full_disk;
mod harvest;
mod isolation;
mod log_tools;
mod dashboard;
mod settings;
mod signals;
mod squid;
#[path = "../support/mod.rs"]
mod support;
mod websocket;
