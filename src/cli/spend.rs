//! `politegate spend`

use anyhow::Context;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use super::console::DIM;
use super::state::{Access, StateFlags};
use super::{Exit, Session};
use crate::config::{self, Flags};
use crate::ledger::{self, Standing, standings};
use crate::price::Money;
use crate::store::fleet::{self, Accounts};
use crate::store::{Db, Purchases, Store};
use crate::text::{cell, printable};

#[derive(clap::Args)]
pub struct Spend {
    /// The first day to list, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    since: Option<Date>,
    /// The last day to list, in UTC
    #[arg(long, value_name = "YYYY-MM-DD")]
    until: Option<Date>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the payments as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Buy again without this instance, whose spending Redis has lost; that spending then counts against no budget
    #[arg(long, value_name = "INSTANCE", requires = "redis")]
    write_off: Vec<String>,
    #[command(flatten)]
    policy: Flags,
    #[command(flatten)]
    state: StateFlags,
}

#[derive(Serialize)]
struct Statement {
    payments: Vec<Purchases>,
    /// Of `payments`: one for each currency.
    totals: Vec<Money>,
    budgets: Vec<Standing>,
}

impl Spend {
    /// It only reads, so it works beside a running proxy.
    pub async fn run(self, session: &mut Session) -> anyhow::Result<Exit> {
        let path = self.state.folder()?.join("state.db");
        let store = if path.exists() {
            Store::open(&path)?
        } else {
            if self.state.redis()?.is_none() {
                say!("note: no proxy has used {} yet", self.state.folder()?.display());
            }
            Store::open(":memory:".as_ref())?
        };
        let shared = self.accounts(session, store.has_joined()?).await?;
        let statement = self.statement(&store.lock(), shared.as_ref())?;
        match self {
            Self { json: true, .. } => show!("{}", serde_json::to_string(&statement)?)?,
            Self { csv: true, .. } => show!("{}", as_csv(&statement.payments)?.trim_end())?,
            _ => show!("{}", describe(&statement))?,
        }
        Ok(Exit::FINE)
    }

    /// The fleet's. An instance that is not running first puts its own share back, in case Redis has lost it.
    async fn accounts(&self, session: &mut Session, has_joined: bool) -> anyhow::Result<Option<Accounts>> {
        let Some(server) = self.state.redis()? else {
            if has_joined {
                say!("note: this is one instance's spending; give --redis for that of its fleet");
            }
            return Ok(None);
        };
        if has_joined && let Access::Own(owned) = self.state.claim().await? {
            session.join(owned, &self.state).await?;
        }
        let accounts = server.accounts(&self.write_off).await?;
        if !accounts.missing.is_empty() {
            say!("note: these figures may be too low: {}", printable(&fleet::awaiting(&accounts.missing)));
        }
        Ok(Some(accounts))
    }

    fn statement(&self, db: &Db, shared: Option<&Accounts>) -> anyhow::Result<Statement> {
        let [since, until] = [self.since.unwrap_or(Date::ZERO), self.until.unwrap_or(Date::MAX)];
        anyhow::ensure!(since <= until, "--since {since} is after --until {until}");
        let (since, until) = (since.to_string(), until.to_string());
        let payments =
            shared.map_or_else(|| Ok(db.purchases(&since, &until)?), |shared| shared.purchases(&since, &until));
        let payments = payments.context("cannot read the ledger")?;
        let mut totals = Vec::<Money>::new();
        for Purchases { spent, .. } in &payments {
            match totals.iter_mut().find(|total| total.currency == spent.currency) {
                Some(total) => total.micros = total.micros.saturating_add(spent.micros),
                None => totals.push(*spent),
            }
        }
        let budgets = match self.policy.policy {
            Some(_) => config::load(&self.policy)?.policy.budgets(),
            None => ledger::last_budgets(db)?,
        };
        Ok(Statement { payments, totals, budgets: standings(db, shared, &budgets, Timestamp::now())? })
    }
}

/// Amounts are bare numbers, for a spreadsheet to add up.
fn as_csv(payments: &[Purchases]) -> anyhow::Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["day", "host", "client", "purchases", "currency", "spent", "unconfirmed", "overcharged"])?;
    for Purchases { day, host, client, purchases, spent, unconfirmed, overcharged } in payments {
        let (currency, spent, unconfirmed) = (spent.currency.to_string(), spent.decimal(), unconfirmed.decimal());
        csv.serialize((day, cell(host), cell(client), purchases, currency, spent, unconfirmed, overcharged))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

fn describe(Statement { payments, totals, budgets }: &Statement) -> String {
    let payment = |Purchases { day, host, client, purchases, spent, unconfirmed, overcharged }: &Purchases| {
        let notes = [
            (unconfirmed.micros > 0).then(|| format!("{unconfirmed} unconfirmed")),
            (*overcharged > 0).then(|| format!("{overcharged} charged above the offer")),
        ];
        let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
        [day.clone(), host.clone(), client.clone(), purchases.to_string(), spent.to_string(), notes]
    };
    let total = |total: &Money| ["total", "", "", "", &total.to_string(), ""].map(str::to_owned);
    let standing = |Standing { budget, period, holder, spent, left }: &Standing| {
        [budget.to_string(), period.clone(), holder.clone().unwrap_or_default(), spent.to_string(), left.to_string()]
    };
    let payments = payments.iter().map(payment).chain(totals.iter().map(total)).collect();
    let payments = table(["day", "host", "client", "purchases", "spent", ""], payments);
    let budgets = table(["budget", "period", "for", "spent", "left"], budgets.iter().map(standing).collect());
    format!("{}\n\n{}", payments.as_deref().unwrap_or("no payments"), budgets.as_deref().unwrap_or("no budgets"))
}

fn table<const N: usize>(titles: [&str; N], rows: Vec<[String; N]>) -> Option<String> {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|text| printable(text))).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(titles[column].len(), usize::max);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |cells: [&str; N]| {
        let padded: String = cells.iter().zip(widths).map(|(text, width)| format!("{text:width$}  ")).collect();
        padded.trim_end().to_owned()
    };
    let lines: String = rows.iter().map(|row| format!("\n{}", line(row.each_ref().map(|text| &**text)))).collect();
    (!rows.is_empty()).then(|| format!("{DIM}{}{DIM:#}{lines}", line(titles)))
}
