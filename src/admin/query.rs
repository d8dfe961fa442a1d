//! What the dashboard asks for in the query of a URL.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::reply::Denial;
use crate::audit::events::Decision;
use crate::audit::read::{Filter, code};
use crate::config::{Scalar, Site};
use crate::policy::Reason;
use crate::text::excerpt;

/// The parameters of a URL's query that have a value.
fn parameters(query: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    pairs.map(|(name, value)| (name.into_owned(), value.trim().to_owned())).filter(|(_, value)| !value.is_empty())
}

pub fn parameter(query: &str, wanted: &str) -> Option<String> {
    parameters(query).find_map(|(name, value)| (name == wanted).then_some(value))
}

/// A condition that is misspelt is an error, since finding nothing would look like an answer.
pub fn filter(query: &str) -> Result<Filter, Denial> {
    let mut filter = Filter { events: vec!["query".to_owned()], ..Filter::default() };
    for (name, value) in parameters(query) {
        narrow(&mut filter, &name, &value)
            .map_err(|problem| Denial::bad_request(format!("{} {}: {problem}", excerpt(&name), excerpt(&value))))?;
    }
    if filter.since.zip(filter.until).is_some_and(|(since, until)| until <= since) {
        return Err(Denial::bad_request("the period ends before it starts"));
    }
    Ok(filter)
}

fn narrow(filter: &mut Filter, name: &str, value: &str) -> Result<(), String> {
    match name {
        "since" => filter.since = Some(time(value)?),
        "until" => filter.until = Some(time(value)?),
        "host" => filter.hosts.push(Site::parse(value)?.0),
        "url" => filter.url = Some(value.to_owned()),
        "client" => filter.clients.push(value.to_owned()),
        "decision" => filter.decisions.push(code::<Decision>(value).map_err(|error| error.to_string())?),
        "reason" => filter.reasons.push(code::<Reason>(value).map_err(|error| error.to_string())?),
        "id" => filter.id = Some(value.parse().map_err(|_| "write the whole Politegate-Id of a response")?),
        _ => return Err("there is no such condition".to_owned()),
    }
    Ok(())
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
    text.parse().or_else(in_utc).map_err(|_| "write a time such as 2027-01-05T14:30")
}
