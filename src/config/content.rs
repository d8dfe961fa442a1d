//! The keys that decide which content reaches the scraper: `signals`, `registries` and `access`.

use std::path::PathBuf;

use http::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Mistake;
use super::files::Files;
use super::sites::Laid;
use super::values::{Prose, WebAddress};
use crate::policy::Handling;
use crate::policy::access::{self, Cookies};
use crate::policy::optout::{self, Registries, Registry};
use crate::signal::Signal;
use crate::signal::tdm_ai::Declarations;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "keys and values, such as `rsl: enforce`")]
pub struct SignalKeys {
    /// The X-Robots-Tag header.
    x_robots_tag: Option<Handling>,
    /// The robots meta tag, and the one with our own name.
    meta_robots: Option<Handling>,
    /// TDMRep: its file, header and meta tag, and in PDFs and EPUBs.
    tdmrep: Option<Handling>,
    /// /ai.txt.
    ai_txt: Option<Handling>,
    /// Content-Signal, in robots.txt and as a header.
    content_signal: Option<Handling>,
    /// Content-Usage, in robots.txt and as a header.
    content_usage: Option<Handling>,
    /// RSL licences.
    rsl: Option<Handling>,
    /// C2PA and CAWG training-mining assertions in images.
    c2pa: Option<Handling>,
    /// IPTC DataMining in images.
    iptc: Option<Handling>,
    /// JPEG Trust rights in images.
    jpeg_trust: Option<Handling>,
    /// Spawning's registry, once `registries` has it.
    do_not_train: Option<Handling>,
    /// TDM·AI declarations, once `registries` has them.
    tdm_ai: Option<Handling>,
    /// Your grounds for not enforcing a signal. Goes into the record of every request.
    pub because: Option<Prose>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys and values, such as `paywalls: refuse`")]
pub struct AccessKeys {
    /// Pages that are marked as not free.
    paywalls: Option<Access>,
    /// Requests with Authorization, a user name in the URL, or a password field.
    credentials: Option<Access>,
    /// Bot challenges and CAPTCHA pages.
    challenges: Option<Access>,
    /// E-mail addresses, phone numbers, payment cards and IBANs in text.
    personal_data: Option<Access>,
    /// A body that could not be read in full.
    uninspected: Option<Access>,
    /// WebSockets, whose frames escape every rule.
    websockets: Option<Access>,
    /// Whether cookies pass.
    cookies: Option<Cookies>,
    /// Your grounds for not refusing something. Goes into the record of every request.
    pub because: Option<Prose>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Access {
    /// Stop it.
    Refuse,
    /// Let it through, and log it.
    Record,
    /// Do not look.
    Allow,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "kebab-case",
    expecting = "`do-not-train` or `tdm-ai`, with its keys"
)]
pub struct RegistryKeys {
    /// Spawning's Do Not Train API. It is told each URL that you crawl.
    do_not_train: Option<DoNotTrainKeys>,
    /// TDM·AI declarations.
    tdm_ai: Option<TdmAiKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values, such as `{url: URL, key_env: SPAWNING_OPTS_KEY}`")]
struct DoNotTrainKeys {
    /// Where look-ups are posted.
    url: WebAddress,
    /// The environment variable that holds the API key.
    key_env: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values, such as `declarations: declarations.jsonl`")]
struct TdmAiKeys {
    /// A file with one declaration a line, in JSON.
    declarations: PathBuf,
}

impl SignalKeys {
    pub fn lay(&self, settings: &mut optout::Settings) -> Laid {
        let mut laid = Laid::default();
        for signal in Signal::ALL {
            laid.set(signal.key(), &mut settings[signal], self.get(signal), PartialOrd::lt);
        }
        laid
    }

    fn get(&self, signal: Signal) -> Option<Handling> {
        match signal {
            Signal::XRobotsTag => self.x_robots_tag,
            Signal::MetaRobots => self.meta_robots,
            Signal::Tdmrep => self.tdmrep,
            Signal::AiTxt => self.ai_txt,
            Signal::ContentSignal => self.content_signal,
            Signal::ContentUsage => self.content_usage,
            Signal::Rsl => self.rsl,
            Signal::C2pa => self.c2pa,
            Signal::Iptc => self.iptc,
            Signal::JpegTrust => self.jpeg_trust,
            Signal::DoNotTrain => self.do_not_train,
            Signal::TdmAi => self.tdm_ai,
        }
    }
}

impl AccessKeys {
    /// `looser` tells from the new and the old handling whether the change needs grounds.
    pub fn lay(&self, settings: &mut access::Settings, looser: fn(&Handling, &Handling) -> bool) -> Laid {
        let mut laid = Laid::default();
        for (key, setting, value) in [
            ("access.paywalls", &mut settings.paywalls, self.paywalls),
            ("access.credentials", &mut settings.credentials, self.credentials),
            ("access.challenges", &mut settings.challenges, self.challenges),
            ("access.personal_data", &mut settings.personal_data, self.personal_data),
            ("access.uninspected", &mut settings.uninspected, self.uninspected),
            ("access.websockets", &mut settings.websockets, self.websockets),
        ] {
            laid.set(key, setting, value.map(Handling::from), looser);
        }
        laid.set("access.cookies", &mut settings.cookies, self.cookies, PartialOrd::lt);
        laid
    }
}

impl From<Access> for Handling {
    fn from(access: Access) -> Self {
        match access {
            Access::Refuse => Self::Enforce,
            Access::Record => Self::Record,
            Access::Allow => Self::Ignore,
        }
    }
}

impl RegistryKeys {
    pub fn build(&self, files: &mut Files) -> Result<Registries, Mistake> {
        let do_not_train = self.do_not_train.as_ref().map(DoNotTrainKeys::build).transpose()?;
        let tdm_ai = self.tdm_ai.as_ref().map(|TdmAiKeys { declarations: path }| {
            let key = "registries.tdm-ai.declarations";
            Declarations::parse(&files.read(key, path)?)
                .map_err(|bad| Mistake::at(key, format!("{}, {bad}", path.display())))
        });
        Ok(Registries { do_not_train, tdm_ai: tdm_ai.transpose()? })
    }
}

impl DoNotTrainKeys {
    fn build(&self) -> Result<Registry, Mistake> {
        let url = self.url.0.parse().map_err(|error| Mistake::at("registries.do-not-train.url", format!("{error}")))?;
        let authorization = self.key_env.as_ref().map(|variable| {
            let key = std::env::var(variable).ok().filter(|key| !key.trim().is_empty());
            key.and_then(|key| HeaderValue::try_from(format!("API {}", key.trim())).ok()).ok_or_else(|| {
                let problem =
                    format!("the environment variable {variable} does not hold a key; set it to your API key");
                Mistake::at("registries.do-not-train.key_env", problem)
            })
        });
        Ok(Registry { url, authorization: authorization.transpose()? })
    }
}
