//! Reads the log back, from disk or from an archive, in constant memory. All of it blocks.

mod cited;
mod filter;
mod search;
mod source;
mod strays;
mod verify;
mod view;
mod walk;

pub use self::filter::{Filter, code, host_of};
pub use self::search::{Line, Search};
pub use self::source::Source;
pub use self::view::{FindingView, QueryView};
pub use self::walk::Walked;
