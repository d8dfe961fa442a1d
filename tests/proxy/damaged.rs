//! Whatever becomes of `state.db`, no budget is handed out twice, and the operator is told the way on.

use std::fs;

use rusqlite::Connection;

use crate::budgeted::{budget, outcomes, spent};
use crate::operations::comes_to_say;
use crate::support::seller::{SIGNING, Seller};
use crate::support::{FAST, Gate, Home, eventually, files_under};

const DB: &str = "state/state.db";
const WAL: &str = "state/state.db-wal";
const HOLD: &str = "state/payments-held.txt";
const PAGE: usize = 4096;

/// A budget of three cents, of which one is spent.
async fn market() -> (Gate, Seller) {
    let home = Home::embedded(&format!("{FAST}{SIGNING}payments: {{{}}}", budget("0.03")));
    let seller = Seller::to(&home);
    let gate = home.serve(&[]).await;
    assert_eq!(gate.get(&seller.url("/first?token=hush")).await.status, 200);
    (gate, seller)
}

fn open(home: &Home) -> Connection {
    Connection::open(home.path(DB)).unwrap()
}

/// Moves all that has been written into the file itself.
fn consolidate(home: &Home) {
    open(home).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
}

fn edit(home: &Home, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(home.path(DB)).unwrap();
    change(&mut bytes);
    home.write(DB, bytes);
}

fn spoil(home: &Home, table: &str) {
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
    let page: u32 = open(home).query_row(sql, [table], |row| row.get(0)).unwrap();
    edit(home, |bytes| bytes[(page as usize - 1) * PAGE..][..PAGE].fill(0xAA));
}

fn remove(home: &Home) {
    for file in [DB, WAL, "state/state.db-shm"] {
        fs::remove_file(home.path(file)).ok();
    }
}

/// Starts the proxy, sees that it crawls but does not buy, lifts the hold, and spends what is left.
async fn assert_held_and_put_back(home: Home, seller: &Seller, lacking: &str) {
    let (gate, billed) = (home.serve(&[]).await, seller.billed());
    assert!(gate.stderr().contains(&format!("state.db lacked {lacking}")), "{}", gate.stderr());
    let gate = gate.crash_and_restart().await;
    assert!(gate.stderr().contains("payments-held.txt") && !gate.stderr().contains("lacked"), "{}", gate.stderr());
    let got = gate.get(&seller.url("/held")).await;
    assert!(got.outcome() == (402, "payment-off") && got.text().contains("payments-held.txt"), "{}", got.text());
    assert_eq!(gate.get(&seller.url("/free")).await.status, 200);
    assert_eq!((seller.billed(), spent(&gate.home)), (billed, format!("USD 0.0{billed}").into()));

    fs::remove_file(gate.home.path(HOLD)).unwrap();
    for page in 0..3 {
        gate.get(&seller.url(&format!("/{page}"))).await;
    }
    let gate = gate.crash_and_restart().await;
    assert_eq!(gate.get(&seller.url("/more")).await.outcome(), (402, "over-budget"));
    assert_eq!((seller.billed(), spent(&gate.home)), (3, "USD 0.03".into()));
}

#[tokio::test]
async fn a_damaged_file_stops_the_start_and_the_way_on_that_it_names_keeps_the_budget() {
    let damages: [fn(&Home); 8] = [
        |home| home.write(DB, "garbage ".repeat(4096)),
        |home| edit(home, |bytes| bytes.truncate(bytes.len() / 2)),
        |home| spoil(home, "settings"),
        |home| spoil(home, "payments"),
        |home| spoil(home, "payments_of_url"),
        |home| spoil(home, "spending"),
        |home| open(home).execute_batch("UPDATE spending SET micros = 0 WHERE period = 'total'").unwrap(),
        |home| open(home).execute_batch("UPDATE payments SET time = 'garbage'").unwrap(),
    ];
    for (case, damage) in damages.into_iter().enumerate() {
        let (gate, seller) = market().await;
        let home = gate.kill();
        consolidate(&home);
        damage(&home);
        let (status, _, said) = home.output(&["check", &seller.url("/free")]);
        assert!(status == 2 && said.contains("is damaged") && said.contains("move state.db away"), "{case}: {said}");
        remove(&home);
        assert_held_and_put_back(home, &seller, "USD 0.01").await;
    }
}

#[tokio::test]
async fn a_file_that_was_emptied_is_not_taken_for_an_unspent_budget() {
    let (gate, seller) = market().await;
    let home = gate.kill();
    home.write(DB, "");
    assert_held_and_put_back(home, &seller, "USD 0.01").await;
}

#[tokio::test]
async fn what_was_spent_since_a_backup_or_was_only_in_a_lost_wal_file_still_counts() {
    for is_backup in [true, false] {
        let (gate, seller) = market().await;
        let home = gate.kill();
        consolidate(&home);
        let backup = fs::read(home.path(DB)).unwrap();
        let gate = home.serve(&[]).await;
        assert_eq!(gate.get(&seller.url("/second")).await.status, 200);
        let home = gate.kill();
        if is_backup {
            remove(&home);
            home.write(DB, backup);
        } else {
            fs::remove_file(home.path(WAL)).unwrap();
        }
        assert_held_and_put_back(home, &seller, "USD 0.01").await;
    }
}

#[tokio::test]
async fn an_offer_that_had_no_answer_when_the_ledger_was_lost_counts_and_one_that_was_declined_does_not() {
    let (gate, seller) = market().await;
    seller.price(|requests| if requests == 2 { 2 } else { 1 });
    seller.deliver(|reply| reply.after(60_000));
    let (scraper, url) = (gate.scraper(), seller.url("/unanswered"));
    tokio::spawn(async move { scraper.begin("GET", &url, "").await });
    eventually("the offer is taken", || (seller.billed() == 2).then_some(())).await;
    let home = gate.kill();
    assert_eq!(outcomes(&home), ["paid", "declined"]);
    remove(&home);
    seller.deliver(|reply| reply);
    assert_held_and_put_back(home, &seller, "USD 0.02").await;
}

#[tokio::test]
async fn a_lost_ledger_is_held_even_if_the_log_no_longer_says_what_it_had() {
    let (gate, seller) = market().await;
    let home = gate.kill();
    // Any command that owns the state signs the log as it ends.
    assert_eq!(home.output(&["check", &seller.url("/free")]).0, 0);
    remove(&home);
    fs::remove_dir_all(home.path("state/audit/payments")).unwrap();
    let gate = home.serve(&[]).await;
    assert_eq!(gate.get(&seller.url("/held")).await.outcome(), (402, "payment-off"));
    assert!(fs::read_to_string(gate.home.path(HOLD)).unwrap().contains("more may have been spent"));
}

/// Lets the day's payments expire, as if they had been made long ago.
fn prune_payments(home: &Home) {
    let today = fs::read_dir(home.path("state/audit/payments")).unwrap().next().unwrap().unwrap().path();
    fs::rename(&today, today.with_file_name("date=2000-01-01")).unwrap();
    let (status, removed, said) = home.output(&["log", "prune"]);
    assert!(status == 0 && files_under(&home.path("state/audit/payments")).is_empty(), "{removed}{said}");
}

#[tokio::test]
async fn pruning_holds_no_payment_unless_the_ledger_is_older_than_that() {
    for is_restored in [false, true] {
        let (gate, seller) = market().await;
        let home = gate.kill();
        consolidate(&home);
        let backup = fs::read(home.path(DB)).unwrap();
        prune_payments(&home);
        if is_restored {
            remove(&home);
            home.write(DB, backup);
        }
        let gate = home.serve(&[]).await;
        assert_eq!(gate.get(&seller.url("/next")).await.status, if is_restored { 402 } else { 200 });

        fs::remove_file(gate.home.path(HOLD)).ok();
        assert_eq!(gate.crash_and_restart().await.get(&seller.url("/last")).await.status, 200);
    }
}

#[tokio::test]
async fn pruning_does_not_hide_what_a_restored_ledger_lacks() {
    let (gate, seller) = market().await;
    consolidate(&gate.home);
    let backup = fs::read(gate.home.path(DB)).unwrap();
    assert_eq!(gate.get(&seller.url("/second")).await.status, 200);
    let home = gate.kill();
    remove(&home);
    home.write(DB, backup);
    prune_payments(&home);
    assert!(fs::read_to_string(home.path(HOLD)).unwrap().contains("state.db lacked USD 0.01"));
    let gate = home.serve(&[]).await;
    assert_eq!(gate.get(&seller.url("/held")).await.outcome(), (402, "payment-off"));
    assert_eq!(spent(&gate.home), "USD 0.02");
}

#[tokio::test]
async fn a_ledger_from_before_the_comparison_is_trusted_whatever_it_has_pruned() {
    let (gate, seller) = market().await;
    let home = gate.kill();
    prune_payments(&home);
    let downgrade =
        "DROP INDEX payments_of_request; DELETE FROM settings WHERE key LIKE 'ledger.%'; PRAGMA user_version = 6";
    open(&home).execute_batch(downgrade).unwrap();
    let gate = home.serve(&[]).await;
    assert_eq!((gate.get(&seller.url("/next")).await.status, spent(&gate.home)), (200, "USD 0.02".into()));
}

#[cfg(unix)]
#[tokio::test]
async fn damage_under_a_running_proxy_ends_its_buying_and_its_readiness() {
    let damages: [fn(&Home); 3] = [
        |home| {
            // The proxy reads the pages afresh once another connection has written.
            open(home).execute_batch("REPLACE INTO settings VALUES ('a', 'b')").unwrap();
            consolidate(home);
            spoil(home, "spending");
        },
        remove,
        |home| fs::remove_file(home.path(WAL)).unwrap(),
    ];
    for damage in damages {
        let (gate, seller) = market().await;
        damage(&gate.home);
        let got = gate.get(&seller.url("/during")).await;
        assert!(got.outcome() == (503, "store-unavailable") && got.text().contains("move state.db away"), "{got:?}");
        assert_eq!((comes_to_say(&gate, "/readyz", "is damaged").await, seller.billed()), (503, 1));
        assert_eq!(gate.stderr().matches("is damaged").count(), 1, "{}", gate.stderr());
        let home = gate.kill();
        remove(&home);
        assert_held_and_put_back(home, &seller, "USD 0.01").await;
    }
}

#[tokio::test]
async fn no_offer_leaves_that_the_payments_stream_does_not_have() {
    let (gate, seller) = market().await;
    let payments = gate.home.path("state/audit/payments");
    fs::remove_dir_all(&payments).unwrap();
    fs::write(&payments, "in the way").unwrap();
    assert_eq!(gate.get(&seller.url("/during")).await.outcome(), (503, "audit-unavailable"));
    eventually("the money is given back", || (spent(&gate.home) == "USD 0.01").then_some(())).await;
    assert_eq!(seller.billed(), 1);
}
