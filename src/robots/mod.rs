//! robots.txt, to RFC 9309.

mod file;
mod rules;

pub use self::file::{File, Line};
pub use self::rules::Rules;
