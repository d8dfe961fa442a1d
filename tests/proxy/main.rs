//! End-to-end tests: the real binary, what the site saw, and what the scraper got.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

mod identified;
