//! Amounts of money, and what a site that wants some is asking for.

mod money;
mod quote;

pub use self::money::{Currency, Money};
pub use self::quote::{CRAWLER_PRICE, Protocol, Quote, is_quote, quote_headers};
