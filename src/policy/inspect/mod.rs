//! From a response to its [`Mark`]s: what its head shows, how much of its body has to be held, and what that shows.

mod range;

use std::sync::Arc;

use http::response::Parts;
use http::{HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize};

use self::range::Range;
use super::mark::Mark;
use super::{Handling, Policy, SiteRules};
use crate::access::paywall::Paywall;
use crate::access::{challenge, login, paywall, personal_data};
use crate::page::decode::{Codings, Decoded, End, UnknownCoding};
use crate::page::{self, Kind, Page, field};
use crate::signal::rsl::TooMany;
use crate::signal::{self, Signal, embedded, rsl};
use crate::target::Target;

/// Cloudflare's shortest block is a line of plain text.
const LONGEST_PLAIN_BLOCK: usize = 1024;

/// Enough for the mark at the start of any image or PDF.
const MAGIC: usize = 16;

/// Enough for the first block of any coding, without which nothing can be decoded.
const SNIFFED_ENCODED: usize = 256 << 10;

/// How much of a body was read for a verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Inspected {
    Full,
    Partial,
    #[default]
    None,
}

/// What a head or a body has shown.
pub struct Shown {
    pub marks: Vec<Mark>,
    /// The RSL licences that it names, which have yet to be read.
    pub licences: Result<Vec<Target>, TooMany>,
    pub inspected: Inspected,
}

/// One response, as far as its head tells.
pub struct Inspection {
    policy: Arc<Policy>,
    token: Arc<str>,
    target: Target,
    status: StatusCode,
    content_type: Option<HeaderValue>,
    declared: Option<Kind>,
    length: Option<u64>,
    codings: Codings,
    /// Browsers ignore a coding that they do not know, so such a body is read as it is.
    unknown: Option<UnknownCoding>,
    range: Range,
}

/// What to do with a body.
#[derive(Debug, PartialEq, Eq)]
pub enum Plan {
    /// Hold it, up to this many bytes, and read it.
    Read(Kind, usize),
    /// Nothing in it is read.
    Skip(Option<Mark>),
}

/// It takes this many bytes of the body to make a plan.
pub struct Sniff(pub usize);

impl Shown {
    pub fn unread(mark: Option<Mark>) -> Self {
        Self { marks: Vec::from_iter(mark), licences: Ok(Vec::new()), inspected: Inspected::None }
    }
}

/// `token` is the crawler that the response is read for.
pub fn head(token: &str, target: &Target, head: &Parts) -> Shown {
    let Parts { status, headers, .. } = head;
    let mut marks = Vec::from_iter(challenge::in_head(*status, headers).map(Mark::Challenge));
    marks.extend(signal::in_head(headers, token).into_iter().map(Mark::OptOut));
    marks.extend(login::in_head(*status, headers, target).map(Mark::Login));
    Shown { marks, licences: rsl::named_in_head(headers, target), inspected: Inspected::None }
}

impl Inspection {
    pub fn new(policy: Arc<Policy>, token: Arc<str>, target: Target, head: &Parts) -> Self {
        let Parts { status, headers, .. } = head;
        let content_type = field::content_type(headers);
        let (codings, unknown) = match Codings::of(headers) {
            Ok(codings) => (codings, None),
            Err(unknown) => (Codings::default(), Some(unknown)),
        };
        Self {
            policy,
            token,
            target,
            status: *status,
            content_type: content_type.cloned(),
            declared: Kind::declared(content_type),
            length: headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok()),
            codings,
            unknown,
            range: Range::of(*status, headers),
        }
    }

    fn rules(&self) -> &SiteRules {
        self.policy.rules_for(self.target.host())
    }

    fn matters(&self, signal: Signal) -> bool {
        self.rules().signals.matters(signal, self.policy.purposes)
    }

    pub fn is_encoded(&self) -> bool {
        self.codings != Codings::default()
    }

    /// Whether there may be far more to read than was `held`.
    pub fn may_inflate(&self, held: &[u8]) -> bool {
        self.is_encoded() || Kind::is_media(held)
    }

    pub fn plan(&self) -> Result<Plan, Sniff> {
        // What a server calls a file that it does not know.
        let is_plain = || field::media_type(self.content_type.as_ref()) == "text/plain" && !self.is_encoded();
        match (self.range, self.declared) {
            (Range::Several, _) => Err(Sniff(range::FIRST_HEAD)),
            (Range::Whole | Range::Front, None) => {
                Err(Sniff(if self.is_encoded() { SNIFFED_ENCODED } else { Kind::SNIFFED }))
            }
            (Range::Whole, Some(Kind::Text)) if is_plain() => Err(Sniff(MAGIC)),
            (_, kind) => Ok(self.plan_for(kind)),
        }
    }

    /// The plan once the `front` of the body is known.
    pub fn plan_from(&self, front: &[u8]) -> Plan {
        let start = self.codings.decode(front, Kind::SNIFFED).bytes;
        self.plan_for(match self.declared {
            _ if self.range == Range::Several => range::first_kind(front),
            _ if Kind::is_media(&start) => Some(Kind::Media),
            Some(declared) => Some(declared),
            None => match Kind::sniff(&start) {
                Kind::Other if self.unknown.is_some() => None,
                // Only reading on shows what so much padding hides.
                _ if start.len() < Kind::SNIFFED && front.len() >= SNIFFED_ENCODED => Some(Kind::Html),
                sniffed => Some(sniffed),
            },
        })
    }

    fn plan_for(&self, kind: Option<Kind>) -> Plan {
        let unread = |why: &str| Plan::Skip(Some(Mark::Unread(why.to_owned())));
        match (kind, kind.map(|kind| self.most_held(kind))) {
            (Some(Kind::Html), _) if self.range != Range::Whole => {
                let evidence = "the response is part of an HTML page (206), whose rest could hold a paywall or an \
                                opt-out; ask without Range";
                Plan::Skip(Some(Mark::PartOfPage(evidence.to_owned())))
            }
            (_, Some(None)) => Plan::Skip(None),
            (Some(Kind::Stream), _) => unread("the response is a stream, which cannot be held until it ends"),
            (Some(kind), Some(Some(most))) if matches!(self.range, Range::Whole | Range::Front) => {
                Plan::Read(kind, most)
            }
            _ => match &self.unknown {
                Some(unknown) => unread(&unknown.to_string()),
                None => unread("the response is a range (206), so the rest could not be inspected"),
            },
        }
    }

    /// How much of such a body is held, if anything in it could matter.
    fn most_held(&self, kind: Kind) -> Option<usize> {
        let (access, limits) = (&self.rules().access, &self.policy.limits);
        let declared = self.policy.registries.tdm_ai.is_some() && self.matters(Signal::TdmAi);
        let in_files = [Signal::C2pa, Signal::Iptc, Signal::JpegTrust, Signal::Tdmrep];
        match kind {
            Kind::Html => Some(limits.page),
            Kind::Text | Kind::Stream if declared || access.personal_data != Handling::Ignore => Some(limits.page),
            Kind::Text if self.may_be_plain_block() => Some(LONGEST_PLAIN_BLOCK),
            Kind::Media if in_files.into_iter().any(|signal| self.matters(signal)) => Some(limits.file),
            Kind::Media | Kind::Other if declared => Some(limits.file),
            _ => None,
        }
    }

    fn may_be_plain_block(&self) -> bool {
        self.status == StatusCode::FORBIDDEN && self.length.is_none_or(|length| length <= LONGEST_PLAIN_BLOCK as u64)
    }

    /// Reads what was held of a body: all of it, unless it is more than `most` or was `interrupted`, and why.
    pub fn read(&self, kind: Kind, most: usize, held: &[u8], interrupted: Option<String>) -> Shown {
        self.read_decoded(kind, most, held, self.codings.decode(held, most), interrupted)
    }

    /// The same, unless there turns out to be more than `light` bytes to read, or a file that may hold more.
    pub fn read_if_light(&self, light: usize, kind: Kind, most: usize, held: &[u8]) -> Option<Shown> {
        // Text seldom shrinks by less, so decoding would only be begun in vain.
        if self.is_encoded() && held.len() > light / 3 {
            return None;
        }
        let decoded = self.codings.decode(held, light.min(most));
        let is_light =
            decoded.bytes.len() < light.min(most) && decoded.end != End::Limit && !Kind::is_media(&decoded.bytes);
        is_light.then(|| self.read_decoded(kind, most, held, decoded, None))
    }

    fn read_decoded(
        &self,
        kind: Kind,
        most: usize,
        held: &[u8],
        decoded: Decoded,
        interrupted: Option<String>,
    ) -> Shown {
        let mut shown = Shown::unread(None);
        let stumbled = self.read_content(kind, &decoded.bytes, &mut shown);
        let too_large = decoded.end == End::Limit || held.len() > most;
        let short = match (interrupted, decoded.end) {
            // Too long for a block, and nothing else was looked for.
            _ if too_large && most == LONGEST_PLAIN_BLOCK => return shown,
            _ if let Some(unknown) = &self.unknown => Some(Mark::Unread(unknown.to_string())),
            _ if too_large => Some(Mark::TooLarge { limit: most }),
            (Some(why), _) => Some(Mark::Unread(why)),
            _ if self.range == Range::Front => {
                Some(Mark::Unread("the response is only the front of a file (206)".into()))
            }
            (_, End::Damaged(cause)) => Some(Mark::Unread(format!("the compressed body is damaged: {cause}"))),
            _ => {
                let declarations = self.policy.registries.tdm_ai.as_ref().filter(|_| self.matters(Signal::TdmAi));
                shown.marks.extend(declarations.and_then(|all| all.judge(&decoded.bytes)).map(Mark::OptOut));
                stumbled.map(Mark::Unreadable)
            }
        };
        shown.inspected = if short.is_some() { Inspected::Partial } else { Inspected::Full };
        shown.marks.extend(short);
        shown
    }

    /// Returns why the content could not be read to its end.
    fn read_content(&self, declared: Kind, content: &[u8], shown: &mut Shown) -> Option<String> {
        // A scraper saves the bytes, whatever their label.
        let kind = if declared == Kind::Media || Kind::is_media(content) { Kind::sniff(content) } else { declared };
        let content_type = self.content_type.as_ref();
        let stumbled = match kind {
            Kind::Html => self.read_page(&Page::read(content, content_type), shown),
            Kind::Text if self.may_be_plain_block() && content.len() <= LONGEST_PLAIN_BLOCK => {
                shown.marks.extend(challenge::in_page(self.status, &Page::read(content, None)).map(Mark::Challenge));
                None
            }
            Kind::Media => {
                let embedded = embedded::in_file(content);
                shown.marks.extend(embedded.reservations.into_iter().map(Mark::OptOut));
                embedded.unread
            }
            Kind::Text | Kind::Stream | Kind::Other => None,
        };
        if matches!(kind, Kind::Html | Kind::Text) && self.rules().access.personal_data != Handling::Ignore {
            let kinds = personal_data::kinds(&page::text(content, content_type));
            shown.marks.extend((!kinds.is_empty()).then_some(Mark::PersonalData(kinds)));
        }
        stumbled
    }

    fn read_page(&self, page: &Page, shown: &mut Shown) -> Option<String> {
        let Self { token, target, status, .. } = self;
        shown.marks.extend(challenge::in_page(*status, page).map(Mark::Challenge));
        shown.marks.extend(signal::in_page(page, token, target).into_iter().map(Mark::OptOut));
        shown.marks.extend(paywall::in_page(page).map(|paywall| match paywall {
            Paywall::Locked(evidence) => Mark::Paywall(evidence),
            Paywall::Metered(evidence) => Mark::Metered(evidence),
        }));
        shown.licences = rsl::named_in_page(page, target);
        page.unread.as_ref().map(ToString::to_string)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::prelude::*;

    use super::*;
    use crate::page::testing::{headers, target};
    use crate::testing::seeded;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
        packed
    }

    proptest! {
        #![proptest_config(seeded(400))]

        #[test]
        fn a_light_reading_is_the_full_one_or_none(
            padding in 0..900_usize,
            layers in 0..3_usize,
            cut in prop_oneof![Just(0), 1..12_usize],
            most in 300..1200_usize,
        ) {
            const LIGHT: usize = 600;
            let page = "x".repeat(padding) + "<meta name=robots content=noai>";
            let mut held = (0..layers).fold(page.into_bytes(), |body, _| gzip(&body));
            held.truncate(held.len() - cut);
            let (mut head, ()) = http::Response::new(()).into_parts();
            head.headers = headers(&format!("content-encoding: identity{}", ", gzip".repeat(layers)));
            let policy = crate::config::load(&Default::default()).unwrap().policy;
            let inspection = Inspection::new(policy, "Bot".into(), target("/"), &head);

            let full = inspection.read(Kind::Html, most, &held, None);
            match inspection.read_if_light(LIGHT, Kind::Html, most, &held) {
                Some(light) => prop_assert_eq!((light.marks, light.inspected), (full.marks, full.inspected)),
                None => prop_assert!(padding + 40 > LIGHT.min(most)),
            }
        }
    }
}
