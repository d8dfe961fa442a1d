//! `limits`: times and sizes.

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Mistake;
use super::values::{Size, Span};
use crate::policy::Limits;
use crate::text::size;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `connect: 10s`")]
pub struct LimitKeys {
    /// For the look-up, the connection and the TLS handshake together.
    connect: Option<Span>,
    /// From the end of the request to the response's head.
    response_head: Option<Span>,
    /// How long a body, or a client's connection, may stand still.
    silence: Option<Span>,
    /// How long a body is held for its verdict.
    hold: Option<Span>,
    /// How much of a page or other text is inspected, decoded.
    page: Option<Size>,
    /// How much of an image, a PDF or an EPUB is inspected.
    file: Option<Size>,
    /// The memory for all the bodies that are held at one time.
    held: Option<Size>,
    /// How many connections from scrapers are served at one time.
    connections: Option<NonZeroUsize>,
}

pub fn build(keys: &LimitKeys) -> Result<Limits, Mistake> {
    let time = |key: &str, written: Option<Span>, default: Duration| match written {
        Some(Span(Duration::ZERO)) => {
            Err(Mistake::at(format!("limits.{key}"), "nothing is done in no time; write 10s, say"))
        }
        written => Ok(written.map_or(default, |span| span.0)),
    };
    let default = Limits::default();
    let bytes = |written: Option<Size>, default| written.map_or(default, |size| size.0);
    let (page, file) = (bytes(keys.page, default.page), bytes(keys.file, default.file));
    let held = bytes(keys.held, default.held.max(page).max(file));
    if held < page.max(file) {
        let problem = format!(
            "there is no room for one body of {}; raise this, or lower limits.page and limits.file",
            size(page.max(file))
        );
        return Err(Mistake::at("limits.held", problem));
    }
    Ok(Limits {
        page,
        file,
        held,
        connections: keys.connections.map_or(default.connections, usize::from),
        hold: time("hold", keys.hold, default.hold)?,
        connect: time("connect", keys.connect, default.connect)?,
        response_head: time("response_head", keys.response_head, default.response_head)?,
        silence: time("silence", keys.silence, default.silence)?,
    })
}
