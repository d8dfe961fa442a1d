//! Body bytes in, facts out.

pub mod decode;
