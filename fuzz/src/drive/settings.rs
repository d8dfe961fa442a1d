//! Text that is read as each flag of the log's commands, as a `wgetrc`, and as all that a crawler says of itself.

use std::path::{Component, Path};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;

use crate::audit::location::{ArchiveChoice, Location};
use crate::cli::log::time;
use crate::config::{self, Flags};
use crate::launch::wgetrc;
use crate::policy::Policy;
use crate::profile::Profile;

static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| config::load(&Flags::default()).unwrap().policy);

pub fn drive(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let (Ok(since), Ok(until)) = (time::since(&text), time::until(&text)) {
        assert!(since <= until, "{since} is after {until}");
        assert_eq!(time::until(&since.to_string()), Ok(since));
    }
    // The state directory remembers it as text.
    if let Some(location) = text.parse().ok().and_then(ArchiveChoice::location) {
        assert_eq!(location.to_string().parse::<Location>(), Ok(location));
    }
    let once = wgetrc::rewritten(input, "/ca.pem");
    assert_eq!(wgetrc::rewritten(&once, "/ca.pem"), once);
    check_profile(&text);
}

/// The operator's words stay text, and the page stays in its folder.
fn check_profile(text: &str) {
    let given = || Some(text.to_owned());
    let profile = Profile {
        operator: given(),
        contact: given(),
        url: given(),
        about: given(),
        legal_deposit: given(),
        addresses: Vec::new(),
    };
    for file in profile.files(&POLICY, &[], Timestamp::UNIX_EPOCH, Timestamp::MAX).into_iter().flatten() {
        assert!(Path::new(&file.path).components().all(|part| matches!(part, Component::Normal(_))), "{}", file.path);
        assert!(
            !file.text.contains("<script") && file.text.matches("<p>").count() == file.text.matches("</p>").count()
        );
    }
}
