//! What goes to stderr: text for a person, or one JSON object a line for a log collector.

use std::io::{self, Write};
use std::sync::OnceLock;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::console::ALARM;

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(format: Format) {
    FORMAT.get_or_init(|| format);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false).with_target(false);
    let wanted = Targets::new().with_default(Level::WARN).with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    let diagnostics = tracing_subscriber::registry().with(wanted);
    match format {
        Format::Text => diagnostics.with(lines).init(),
        Format::Json => {
            diagnostics.with(lines.json().flatten_event(true).with_current_span(false).with_span_list(false)).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        }
    }
}

pub fn say(text: String) {
    match FORMAT.get() {
        Some(Format::Json) => {
            anstream::adapter::strip_str(&text).to_string().lines().for_each(|line| tracing::info!("{line}"));
        }
        _ => drop(anstream::stderr().write_all((text + "\n").as_bytes())),
    }
}

/// Why the command ends.
pub fn fatal(error: &anyhow::Error) {
    match FORMAT.get() {
        Some(Format::Json) => tracing::error!("{error:#}"),
        _ => say!("{ALARM}error:{ALARM:#} {error:#}"),
    }
}
