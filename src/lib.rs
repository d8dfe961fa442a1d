//! Politegate is an HTTP(S) intercepting proxy that makes an unmodified scraper a responsible one.
//!
//! The interface is the `politegate` command. This library only gives that command a home.
//!
//! A module imports only from those listed after it, and `tests/layers.rs` holds it to that. To follow a
//! request, start at `proxy/exchange.rs`.

// The shell, which does the I/O.
mod cli; // the commands; the only place where the parts are wired together
mod launch; // the settings that send another program through the proxy
mod admin; // the admin port: dashboard, metrics and probes
mod report; // from the log to an audit report
mod proxy; // connections, tunnels, and the phases of a request
mod site; // robots.txt and the other site files: fetched once, stored, revalidated
mod upstream; // the one way out: guard, dial, pool, send
mod pacer; // the queues that hand out a `Permit`
mod verdicts; // withheld URLs and cool-downs, remembered
mod ledger; // money: reserved before an offer, settled after
mod audit; // the hash-chained log: written, signed, archived, pruned and read back
mod store; // state.db, and what a fleet shares through Redis
mod ca; // the certificate authority
mod tls; // the algorithms that TLS uses
mod signing_key; // the Web Bot Auth key files
mod config; // from YAML and flags to a `Policy`
mod clock; // steady time
mod disk; // whole files, and blocking work

// The core, which has no socket, file, clock or randomness.
mod profile; // the bot page and the other files that a crawler publishes
mod policy; // from facts to a `Refusal` or a go-ahead
mod price; // money, and the quotes in a 402
mod signature; // Web Bot Auth
mod hosting; // which network serves a site
mod signal; // one file for each way in which a site opts out
mod access; // paywalls, log-ins, challenges, personal data
mod media; // from the bytes of an image, PDF or EPUB to its metadata
mod sitemap; // sitemaps, their indexes, and feeds
mod page; // from body bytes to facts
mod robots; // RFC 9309
mod pem_text; // keys and certificates, written out
mod hours; // a stretch of each day
mod purpose; // what a crawl is for
mod target; // the URL, parsed once
mod text; // outside text made fit to quote

#[cfg(test)]
mod testing;

pub use cli::main;
