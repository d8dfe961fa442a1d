//! `scope`: the seeds, inline and from a file, and the keys that depend on each other.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Mistake;
use super::files::{self, Files};
use super::values::{Prose, Scalar, Seed, Span};
use crate::policy::scope::{Scope, Seeds};
use crate::text::{excerpt, printable};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `seeds: [https://example.org/]`")]
pub struct ScopeKeys {
    /// Where the crawl starts. It is confined to these hosts and their subdomains.
    seeds: Option<Vec<Seed>>,
    /// A file with one seed a line.
    seeds_file: Option<PathBuf>,
    /// Allow only seeds, and URLs that a delivered page, stylesheet, redirect or sitemap named.
    linked_only: Option<bool>,
    /// Refuse a URL that was delivered more recently than this.
    revisit: Option<Span>,
    /// A name for this crawl. What was delivered under it may be fetched again, so that it can resume.
    harvest: Option<Prose>,
}

/// Lays `keys` over `base`.
pub fn build(keys: ScopeKeys, base: &Scope, files: &mut Files) -> Result<Scope, Mistake> {
    const FILE: &str = "scope.seeds_file";
    let ScopeKeys { seeds, seeds_file, linked_only, revisit, harvest } = keys;
    let confining = seeds_file.as_ref().map(|_| FILE).or(seeds.as_ref().map(|_| "scope.seeds"));
    let text = seeds_file.as_ref().map(|path| files.read(FILE, path)).transpose()?.unwrap_or_default();
    let name = seeds_file.unwrap_or_default().display().to_string();
    let listed = files::entries(&text).map(|(line, entry)| {
        Seed::parse(entry).map_err(|problem| Mistake::in_list(&name, line, FILE, excerpt(&problem)))
    });
    let seeds = seeds.into_iter().flatten().map(Ok).chain(listed);
    let seeds: Seeds = seeds.map(|seed| seed.map(|Seed(url)| url)).collect::<Result<_, _>>()?;
    let seeds = if confining.is_some() { seeds.into() } else { base.seeds.clone() };
    let (linked_only, revisit) =
        (linked_only.unwrap_or(base.linked_only), revisit.map(|Span(period)| period).or(base.revisit));

    if let Some(key) = confining.filter(|_| seeds.count() == 0) {
        return Err(Mistake::at(key, "there is no seed; give at least one, or leave the key out to crawl any host"));
    }
    if linked_only && seeds.count() == 0 {
        return Err(Mistake::at("scope.linked_only", "no crawl could start; give `seeds` or `seeds_file` too"));
    }
    if revisit.is_some_and(|period| period.is_zero()) {
        return Err(Mistake::at("scope.revisit", "this would refuse nothing; write 182d, say, or leave the key out"));
    }
    if harvest.is_some() && revisit.is_none() {
        return Err(Mistake::at("scope.harvest", "a harvest is an exception to `revisit`; give that too"));
    }
    let harvest = harvest.map(|Prose(name)| printable(&name).into()).or(base.harvest.clone());
    Ok(Scope { owner: base.owner.clone(), seeds, linked_only, revisit, harvest })
}
