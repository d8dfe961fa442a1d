//! What takes more than one record to see: whether a client keeps its name, and whether it ever reads robots.txt.
//!
//! Records are not in the order of their requests, so both are settled only at the end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use regex::regex;

use super::gather::Request;
use super::practice::Broken;
use super::{Example, UserAgent};
use crate::text::excerpt;

/// Of pairs of a client and a host, and of a client and a name.
const MOST_FOLLOWED: usize = 20_000;
pub const MOST_USER_AGENTS: usize = 1000;

/// A name, or else an address.
type Client = String;

#[derive(Default)]
pub struct Identities {
    /// As sites saw them.
    user_agents: HashMap<String, u64>,
    /// The first page under each User-Agent, versions aside. Its evidence is that User-Agent.
    names: BTreeMap<(Client, String), Suspect>,
    visits: BTreeMap<(Client, String), Visit>,
    pub overflowed: bool,
}

/// One client on one host.
#[derive(Default)]
struct Visit {
    first_page: Option<Suspect>,
    /// When it first asked for robots.txt.
    read: Option<Timestamp>,
}

/// A request that may yet turn out to be a violation.
pub struct Suspect {
    pub example: Example,
    pub host: String,
    /// What it has been counted for already.
    pub broken: Broken,
}

pub struct Settled {
    /// The commonest first.
    pub user_agents: Vec<UserAgent>,
    /// The first page under each name but a client's first.
    pub renamed: Vec<Suspect>,
    /// The first page of each visit that went without robots.txt.
    pub unread: Vec<Suspect>,
    pub visits: usize,
}

impl Identities {
    pub fn count_agent(&mut self, agent: &str) {
        let (agent, has_room) = (excerpt(agent), self.user_agents.len() < MOST_USER_AGENTS);
        if has_room || self.user_agents.contains_key(&agent) {
            *self.user_agents.entry(agent).or_default() += 1;
        }
    }

    /// Takes an observed request that was sent. Libraries read robots.txt under a name of their own, so only pages
    /// show an identity.
    pub fn follow(&mut self, request: &Request, broken: Broken) {
        let query = request.query;
        let client = query.client.as_deref().or(query.client_ip.as_deref()).unwrap_or_default();
        let agent = excerpt(query.client_user_agent.as_deref().unwrap_or_default());
        let suspect =
            |evidence: &str| Suspect { example: request.example(evidence), host: request.host.into(), broken };
        let is_later = |known: &Suspect| known.example.time > request.time();

        let name = (client.to_owned(), regex!(r"/v?[0-9][0-9.]*").replace_all(&agent, "").into_owned());
        if request.is_page && self.names.get(&name).map_or(self.names.len() < MOST_FOLLOWED, is_later) {
            self.names.insert(name, suspect(&agent));
        }

        let visit = (client.to_owned(), request.host.trim_start_matches("www.").to_owned());
        if !self.visits.contains_key(&visit) && self.visits.len() >= MOST_FOLLOWED {
            self.overflowed = true;
        } else if request.path == "/robots.txt" {
            let Visit { read, .. } = self.visits.entry(visit).or_default();
            *read = read.iter().copied().chain([request.time()]).min();
        } else if query.robots.read {
            let Visit { first_page, .. } = self.visits.entry(visit).or_default();
            if first_page.as_ref().is_none_or(is_later) {
                *first_page =
                    Some(suspect(&format!("no request for the robots.txt of {} came before it", request.host)));
            }
        }
    }

    pub fn settle(self) -> Settled {
        let listed = |(user_agent, requests)| UserAgent { user_agent, requests };
        let mut user_agents: Vec<_> = self.user_agents.into_iter().map(listed).collect();
        user_agents.sort_by_cached_key(|agent| (Reverse(agent.requests), agent.user_agent.clone()));

        let mut names: Vec<_> = self.names.into_iter().map(|((client, _), first)| (client, first)).collect();
        names.sort_by_key(|(_, first)| first.example.time);
        let (mut original, mut renamed) = (HashMap::new(), Vec::new());
        for (client, mut first) in names {
            let agent = std::mem::take(&mut first.example.evidence);
            let began_as = original.entry(client).or_insert_with(|| agent.clone());
            if *began_as != agent {
                first.example.evidence = format!("it began as \"{began_as}\", and is now \"{agent}\"");
                renamed.push(first);
            }
        }
        Settled {
            user_agents,
            renamed,
            visits: self.visits.len(),
            unread: self
                .visits
                .into_values()
                .filter_map(|Visit { first_page, read }| {
                    first_page.filter(|page| read.is_none_or(|read| read > page.example.time))
                })
                .collect(),
        }
    }
}
