//! The pace, as Redis keeps it: for each lane a state, whose turn it is, who is in line, and what each has open.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::link::Link;
use super::{Fleet, KEPT_FOR, json, key, millis};
use crate::policy::Refusal;
use crate::policy::pace::{Moment, State};

script!(PACE, "pace.lua");

/// The lowest in line goes first, and of equals the one that came first.
pub type Rank = u8;

/// All that one instance has to say of a lane.
#[derive(Debug, Serialize)]
pub struct Report {
    pub key: Arc<str>,
    pub open: u32,
    /// Present if it wants the turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<Rank>,
    /// It gives up the turn.
    pub release: bool,
    /// From [`Report::state`]. Unless the lane is still at `version`, the whole report is then turned down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    pub version: u64,
}

/// A lane at one moment. Times are the server's, in milliseconds.
#[derive(Debug, Deserialize)]
pub struct View {
    pub key: String,
    /// Counts the changes to the lane, and those to its state.
    pub serial: u64,
    pub version: u64,
    pub turn: Option<String>,
    pub open: HashMap<String, u32>,
    pub line: HashMap<String, Place>,
    /// Until turns are given again.
    pub closed_for: u64,
    /// The number of the latest item.
    pub news: u64,
    pub now: u64,
    state: Option<String>,
    written: Option<u64>,
    /// When the holder of the turn was found dead, if the state does not show that yet.
    lapsed: Option<u64>,
    /// Requests from before this may be missing from the state.
    lost: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Place {
    pub rank: Rank,
}

/// A state with what its writer's clock read. The server notes its own time beside it, so no two clocks need agree.
/// Time on the way to or from the server is not counted, which can only lengthen a gap.
#[derive(Serialize, Deserialize)]
struct Stamped {
    clock: Moment,
    pace: State,
}

impl Report {
    pub fn state(pace: State, clock: Moment) -> String {
        json(&Stamped { clock, pace })
    }
}

impl View {
    /// The state on a clock that reads `now`.
    pub fn state(&self, now: Moment) -> Option<State> {
        let Stamped { clock, pace } = serde_json::from_str(self.state.as_ref()?).ok()?;
        Some(pace.on_clock(clock + self.since(self.written?), now))
    }

    /// How long ago a request may have been sent that was never reported. A state that cannot be read may hide one.
    pub fn lapsed(&self) -> Option<Duration> {
        let is_damaged = self.state.as_ref().is_some_and(|state| serde_json::from_str::<Stamped>(state).is_err());
        self.lapsed.max(self.written.filter(|_| is_damaged)).map(|at| self.since(at))
    }

    /// How long ago the record of requests was lost.
    pub fn lost(&self) -> Option<Duration> {
        self.lost.map(|at| self.since(at))
    }

    fn since(&self, time: u64) -> Duration {
        Duration::from_millis(self.now.saturating_sub(time))
    }
}

impl Link {
    /// Says of each report whether it was accepted, and how its lane now stands.
    pub async fn report(&self, reports: &[Report]) -> Result<Vec<(bool, View)>, Refusal> {
        let keys: Vec<_> = reports.iter().map(|report| key(format!("pace:{}", report.key))).collect();
        let mut call = self.call(&PACE, keys);
        call.arg(millis(KEPT_FOR)).arg(reports.iter().map(json).collect::<Vec<_>>());
        let replies: Vec<(bool, String)> = self.run(&call).await?;
        let views = replies.into_iter().map(|(accepted, view)| Ok((accepted, serde_json::from_str(&view)?)));
        views.collect::<serde_json::Result<_>>().map_err(|error| self.end(error))
    }
}

impl Fleet {
    /// The address whose pace `host` shares: the first that any instance has `found`.
    pub async fn paced_address(&self, host: &str, found: &str) -> Result<String, Refusal> {
        let (key, mut agree) = (key(format!("address:{host}")), redis::pipe());
        agree.cmd("SET").arg(&key).arg(found).arg("NX").ignore().cmd("GETEX").arg(&key).arg("PX").arg(millis(KEPT_FOR));
        self.link()?.send(agree.atomic()).await.map(|(address,)| address)
    }
}
