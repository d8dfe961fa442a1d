//! Errors in a policy that give the file, the line, the key and the fix.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::secrets::masked;
use crate::text::printable;

/// Something wrong at one key, such as `sites[0].pace.interval`.
#[derive(Debug)]
pub struct Mistake {
    key: String,
    problem: String,
    line: Option<usize>,
    file: Option<String>,
}

impl Mistake {
    pub fn at(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into(), line: None, file: None }
    }

    /// A mistake in a list that the policy names.
    pub fn in_list(file: &str, line: usize, key: &str, problem: String) -> Self {
        Self { key: key.to_owned(), problem, line: Some(line), file: Some(file.to_owned()) }
    }

    /// The same mistake, made inside the entry at `parent`.
    pub fn under(self, parent: &str) -> Self {
        Self { key: format!("{parent}.{}", self.key), ..self }
    }

    /// Says where in `yaml` the key stands.
    pub fn placed(self, file: &str, yaml: &str) -> Self {
        if self.file.is_some() || self.key.starts_with("--") {
            return self;
        }
        let line = self.line.or_else(|| line_of(yaml, &self.key));
        let written = line.and_then(|line| yaml.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
        // What comes along from a web page or a chat, of which the parser sees only the effect.
        let problem = match self.problem {
            _ if written.starts_with("```") => "this is a Markdown fence; remove it, and the one at the end".to_owned(),
            problem if written.contains('\u{a0}') => {
                format!("{problem}; the line has a no-break space, so retype its spaces")
            }
            problem => problem,
        };
        Self { key: self.key, problem, line, file: Some(file.to_owned()) }
    }
}

impl From<serde_yaml::Error> for Mistake {
    fn from(error: serde_yaml::Error) -> Self {
        // The parser's message is `KEY: PROBLEM at line L column C`, and it offers the parts no other way.
        let mut message = error.to_string();
        if let Some(at) = error.location() {
            message = message.replacen(&format!(" at line {} column {}", at.line(), at.column()), "", 1);
        }
        let (key, problem) = message.split_once(": ").filter(|(key, _)| !key.contains(' ')).unwrap_or(("", &message));
        Self { line: error.location().map(|at| at.line()), ..Self::at(key, reworded(problem)) }
    }
}

/// Turns serde's words into the policy's, and suggests the nearest name for a misspelt one.
fn reworded(problem: &str) -> String {
    let quoted: Vec<_> = problem.split('`').skip(1).step_by(2).collect();
    let noun = match problem.split('`').next() {
        Some("unknown field ") => "key",
        Some("unknown variant ") => "value",
        _ if problem.contains("expected a sequence") => return format!("{problem}; write a list as [a, b]"),
        _ if problem.starts_with("invalid type: string") && problem.ends_with("u32") => {
            return format!("{problem}; write a whole number, without quotes");
        }
        _ if problem.contains("cannot start any token") || problem.contains("tab character") => {
            return format!("{problem}; indent with spaces, not tabs, and put quotes round unusual text");
        }
        _ => return problem.replace("missing field", "missing key").replace("duplicate field", "repeated key"),
    };
    let [written, known @ ..] = quoted.as_slice() else {
        return problem.to_owned();
    };
    let likeness = |name: &str| strsim::jaro_winkler(&written.to_lowercase(), name);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.8) {
        Some(nearest) => format!("unknown {noun} `{written}`; did you mean `{nearest}`?"),
        None => format!("unknown {noun} `{written}`; use one of: {}", known.join(", ")),
    }
}

/// The line of `key`, or of the nearest key above it that is written. The parser gives positions only
/// with errors, so this reads the text again and fails on purpose at the key.
pub fn line_of(yaml: &str, key: &str) -> Option<usize> {
    let steps: Vec<_> = key.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
    let reach = |depth| Seek(&steps[..depth]).deserialize(serde_yaml::Deserializer::from_str(yaml)).err()?.location();
    (1..=steps.len()).rev().find_map(reach).map(|at| at.line())
}

/// Walks down the keys and indexes that it holds. Any scalar, and the end of the walk, is an error.
struct Seek<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a way on")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (step, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        while let Some(key) = map.next_key::<String>()? {
            if key == *step {
                map.next_value_seed(Seek(rest))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let (step, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        for _ in 0..step.parse().unwrap_or(0) {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Seek(rest))?;
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}, line {line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, _) => {}
        }
        if !self.key.is_empty() {
            write!(f, "{}: ", printable(&masked(&self.key)))?;
        }
        f.write_str(&printable(&masked(&self.problem)))
    }
}

impl std::error::Error for Mistake {}
