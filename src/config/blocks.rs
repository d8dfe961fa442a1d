//! `block`: inline entries and list files.

use std::sync::Arc;

use super::files::{self, Files};
use super::keys::BlockKeys;
use super::mistake::line_of;
use super::values::{Place, Scalar};
use super::{Mistake, purposes};
use crate::policy::block::{BlockList, Entry, Grounds};
use crate::purpose::Purposes;
use crate::text::{excerpt, printable};

/// Finding an item's line means reading the policy again, which is not worth it for thousands.
const MOST_PLACED: usize = 100;

pub fn build(items: Vec<BlockKeys>, policy_file: &str, yaml: &str, files: &mut Files) -> Result<BlockList, Mistake> {
    let mut list = BlockList::default();
    for (index, item) in items.into_iter().enumerate() {
        let key = format!("block[{index}]");
        if item.places.is_empty() && item.file.is_none() {
            return Err(Mistake::at(
                key,
                "the entry blocks nothing; give it `match: [example.com]` or `file: list.txt`",
            ));
        }
        let purposes = purposes(&format!("{key}.purposes"), item.purposes.as_deref())?.unwrap_or(Purposes::ALL);
        let grounds = |file: &str| {
            let by = item.by.as_ref().map(|by| printable(&by.0).into_owned());
            Arc::new(Grounds { reason: printable(&item.reason.0).into_owned(), by, purposes, file: file.to_owned() })
        };
        let mut add = |place: Place, line: Option<usize>, grounds: &Arc<Grounds>| {
            let line = line.and_then(|line| line.try_into().ok());
            list.add(&place.host, Entry { path: place.path, line, grounds: grounds.clone() });
        };

        let inline = grounds(policy_file);
        let line = (index < MOST_PLACED && !item.places.is_empty()).then(|| line_of(yaml, &key)).flatten();
        item.places.into_iter().for_each(|place| add(place, line, &inline));

        let Some(path) = &item.file else { continue };
        let (key, name) = (format!("{key}.file"), path.display().to_string());
        let listed = grounds(&name);
        let text = files.read(&key, path)?;
        // A list may well start out empty, but so does an export that has failed.
        if files::entries(&text).next().is_none() {
            files.warnings.push(format!("{key}: {} has no entry, so it blocks nothing", printable(&name)));
        }
        for (line, entry) in files::entries(&text) {
            let wrong = |problem: String| Mistake::in_list(&name, line, &key, excerpt(&problem));
            add(Place::parse(entry).map_err(wrong)?, Some(line), &listed);
        }
    }
    Ok(list)
}
