//! Whether content is public: one file per kind of barrier, each a pure function from facts to evidence.

pub mod challenge;
pub mod credentials;
mod json_ld;
pub mod login;
pub mod paywall;
pub mod personal_data;
