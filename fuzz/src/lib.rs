//! The product's parsers, compiled a second time so that the library need not export them, and in [`drive`] a
//! function for each fuzz target.

pub mod drive;
mod input;
pub mod no_bucket;
mod stretch;

use self::product::*;
pub use self::stretch::run;

#[allow(dead_code, unused_imports, reason = "the callers are in the product's shell")]
#[path = "../../src"]
mod product {
    pub mod report;
    pub mod config;
    pub mod disk;
    pub mod profile;
    pub mod policy;
    pub mod price;
    pub mod signature;
    pub mod hosting;
    pub mod signal;
    pub mod access;
    pub mod media;
    pub mod sitemap;
    pub mod page;
    pub mod robots;
    pub mod pem_text;
    pub mod hours;
    pub mod purpose;
    pub mod target;
    pub mod text;

    pub mod launch {
        pub mod bypass;
        pub mod cause;
        pub mod wgetrc;
        pub mod words;
    }

    pub mod cli {
        pub mod log {
            pub mod time;
        }
    }

    pub mod proxy {
        pub mod opening;
    }

    pub mod upstream {
        pub mod loops;
    }

    pub mod admin {
        pub mod guard;
        pub mod query;
        pub mod reply;
    }

    /// What reads the log, without the database, the writer's runtime and the client for buckets.
    pub mod audit {
        pub mod chain;
        pub mod checkpoint;
        pub mod events;
        pub mod files;
        pub mod key;
        pub mod location;
        pub mod read;

        pub mod keep {
            pub mod texts;
        }

        pub use crate::no_bucket as archive;
    }
}
