//! The scalar values of a policy file. Each is checked as it is read, so that an error has its line.

mod place;
mod quantity;
mod word;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, Visitor};

pub use self::place::{Cidr, Place, SecureOrigin, Seed, Site};
pub use self::quantity::{Amount, Between, Factor, Gaps, Keep, Percent, Rate, Size, Span, Zone};
pub use self::word::{ClientName, Email, Note, PasswordHash, Prose, Token, Variable, Version, WebAddress};

/// A value that is written as one piece of text. The error says what would be right.
pub trait Scalar: Sized {
    const EXPECTED: &str;

    fn parse(text: &str) -> Result<Self, String>;

    fn not_this(text: &str) -> String {
        format!("`{text}` is not {}", Self::EXPECTED)
    }
}

/// Has serde and the schema go by [`Scalar`].
macro_rules! scalars {
    ($($name:ident),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(ScalarVisitor(PhantomData))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": ["string", "number"], "description": Self::EXPECTED})
            }
        }
    )*};
}

scalars!(Cidr, Place, SecureOrigin, Seed, Site);
scalars!(Amount, Between, Factor, Gaps, Keep, Percent, Rate, Size, Span, Zone);
scalars!(ClientName, Email, Note, PasswordHash, Prose, Token, Variable, Version, WebAddress);

struct ScalarVisitor<T>(PhantomData<T>);

impl<T: Scalar> Visitor<'_> for ScalarVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::parse(text.trim()).map_err(E::custom)
    }
}
