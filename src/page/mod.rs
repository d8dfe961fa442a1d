//! Body bytes in, facts out.

mod charset;
pub mod decode;
pub mod field;
mod html;
mod inert;
mod kind;
pub mod links;
mod microdata;
mod outline;
mod reach;
#[cfg(test)]
pub mod testing;
mod tokenizer;
mod valueless;

pub use self::charset::text;
pub use self::html::Page;
pub use self::kind::{Kind, looks_like_html};
pub use self::microdata::AccessFlag;
pub use self::outline::Outline;
