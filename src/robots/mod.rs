//! robots.txt, to RFC 9309.

mod file;
mod rules;
mod schedule;
mod sieve;

pub use self::file::{File, Line};
pub use self::rules::Rules;
pub use self::schedule::Schedule;
