//! Exact money: a currency and a whole number of millionths, never a float.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const DECIMALS: usize = 6;
const UNIT: u64 = 1_000_000;
/// A thousand million units, which leaves sums far from overflowing.
const LARGEST: u64 = 1_000_000_000 * UNIT;

/// Written as `USD 0.01`. Amounts in two currencies are neither equal nor ordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Money {
    pub currency: Currency,
    pub micros: u64,
}

/// A code of three capital letters, as in ISO 4217.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Currency([u8; 3]);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an amount is a currency code, a space and a number with at most {DECIMALS} decimals, such as USD 0.01")]
pub struct NotMoney;

impl Money {
    /// An amount as another party states it.
    pub fn new(currency: &str, micros: u64) -> Result<Self, NotMoney> {
        Ok(Self { currency: currency.parse()?, micros: Some(micros).filter(|it| *it <= LARGEST).ok_or(NotMoney)? })
    }

    /// Another amount in the same currency.
    pub fn with(self, micros: u64) -> Self {
        Self { micros, ..self }
    }

    /// The number alone, with two decimals or as many more as it needs.
    pub fn decimal(self) -> String {
        let fraction = format!("{:0DECIMALS$}", self.micros % UNIT);
        format!("{}.{:0<2}", self.micros / UNIT, fraction.trim_end_matches('0'))
    }
}

impl PartialOrd for Money {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self.currency == other.currency).then(|| self.micros.cmp(&other.micros))
    }
}

impl FromStr for Money {
    type Err = NotMoney;

    fn from_str(text: &str) -> Result<Self, NotMoney> {
        let (currency, number) = text.split_once(' ').ok_or(NotMoney)?;
        let number = number.trim_start_matches(' ');
        let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let significant = fraction.trim_end_matches('0');
        if !is_digits(whole) || !is_digits(fraction) || significant.len() > DECIMALS {
            return Err(NotMoney);
        }
        Self::new(currency, format!("{whole}{significant:0<DECIMALS$}").parse().map_err(|_| NotMoney)?)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.currency, self.decimal())
    }
}

impl From<Money> for String {
    fn from(money: Money) -> Self {
        money.to_string()
    }
}

impl TryFrom<String> for Money {
    type Error = NotMoney;

    fn try_from(text: String) -> Result<Self, NotMoney> {
        text.parse()
    }
}

impl Currency {
    pub const USD: Self = Self(*b"USD");
}

impl FromStr for Currency {
    type Err = NotMoney;

    fn from_str(code: &str) -> Result<Self, NotMoney> {
        let letters = <[u8; 3]>::try_from(code.as_bytes()).ok().filter(|code| code.iter().all(u8::is_ascii_alphabetic));
        Ok(Self(letters.ok_or(NotMoney)?.map(|letter| letter.to_ascii_uppercase())))
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn an_amount_is_read_exactly_and_written_one_way() {
        for (text, micros, written) in [
            ("USD 0.01", 10_000, "USD 0.01"),
            ("USD 5", 5_000_000, "USD 5.00"),
            ("usd  0.1", 100_000, "USD 0.10"),
            ("USD 9999.999", 9_999_999_000, "USD 9999.999"),
            ("EUR 0.00000100", 1, "EUR 0.000001"),
            ("USD 0", 0, "USD 0.00"),
        ] {
            let money: Money = text.parse().unwrap();
            assert_eq!((money.micros, &*money.to_string()), (micros, written));
        }
    }

    #[test]
    fn what_is_not_plainly_an_amount_is_none() {
        let numbers = ["-0.01", "+1", "1e3", "NaN", ".5", "5.", "0,01", "1.2.3", "0.0000001", "1000000001", "٣", ""];
        let others =
            ["0.01", "$0.01", "USD0.01", "US 1", "USDC 1", "U$D 1", "USD 1, USD 2", "USD 99999999999999999999"];
        for text in numbers.map(|number| format!("USD {number}")).iter().map(String::as_str).chain(others) {
            assert_eq!(text.parse::<Money>(), Err(NotMoney), "{text}");
        }
    }

    #[test]
    fn two_currencies_are_not_ordered() {
        assert_eq!(Money::new("EUR", 1).unwrap().partial_cmp(&Money::new("USD", 2).unwrap()), None);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn what_is_written_reads_back(micros in prop_oneof![0..3 * UNIT, 0..=LARGEST]) {
            let money = Money::new("USD", micros).unwrap();
            prop_assert_eq!(money.to_string().parse(), Ok(money));
        }
    }
}
