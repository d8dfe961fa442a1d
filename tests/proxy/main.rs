//! End-to-end tests: the real binary, what the site saw, and what the scraper got.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

#[path = "../support/mod.rs"]
mod support;

// The promises.
mod refused;
mod withheld;
mod paced;
mod identified;
mod logged;
mod budgeted;
mod explained;

// The parts.
mod bad_clients;
mod bad_origins;
mod bad_requests;
mod brokered;
mod chained;
mod challenges;
mod clients;
mod commands;
mod damaged;
mod evidence;
mod exhausted;
mod dashboard;
mod guard;
mod health;
mod inspection;
mod ipv6;
mod observed;
mod operations;
mod optouts;
mod passthrough;
mod paying;
mod public_only;
mod relaying;
mod reload;
mod reported;
mod robots;
mod scope;
mod searching;
mod signed;
mod sitemap;
mod spared;
mod subresources;
mod websockets;
