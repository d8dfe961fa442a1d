//! Promise 6, across instances.

use futures_util::future::join_all;
use serde_json::Value;

use super::{once_recovered, serve};
use crate::support::redis::{DURABLE, Redis};
use crate::support::seller::{SIGNING, Seller};
use crate::support::{FAST, Gate, Home, eventually};

/// With the signing key of `like`.
fn home(redis: &Redis, cents: u32, like: Option<&Home>) -> Home {
    let payments = format!("payments: {{max_price: USD 0.01, budgets: [{{amount: USD 0.{cents:02}, per: total}}]}}");
    // The seller has one thread, and its handshakes wait while it checks signatures.
    let home = Home::in_fleet(&format!("{FAST}{SIGNING}{payments}\nlimits: {{connect: 2m}}"), &redis.url());
    like.inspect(|like| copy(like, &home, "state/certs/signing.key"));
    home
}

fn copy(from: &Home, to: &Home, file: &str) {
    std::fs::create_dir_all(to.path(file).parent().unwrap()).unwrap();
    std::fs::copy(from.path(file), to.path(file)).unwrap();
}

async fn market(redis: &Redis, cents: u32) -> ([Gate; 3], Seller) {
    let first = home(redis, cents, None);
    let seller = Seller::to(&first);
    (serve([home(redis, cents, Some(&first)), home(redis, cents, Some(&first)), first]).await, seller)
}

fn statement(home: &Home) -> Value {
    let (status, shown, said) = home.output(&["spend", "--json"]);
    assert_eq!(status, 0, "{said}");
    serde_json::from_str(&shown).unwrap()
}

async fn buy(gate: &Gate, seller: &Seller, path: &str) -> String {
    let got = once_recovered(&gate.scraper(), &seller.url(path)).await.unwrap();
    got.header("politegate-reason").unwrap_or("bought").to_owned()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn racing_instances_spend_exactly_the_budget() {
    let redis = Redis::start(DURABLE);
    let (gates, seller) = market(&redis, 37).await;
    let got = join_all((0..180).map(async |page| buy(&gates[page % 3], &seller, &format!("/{page}")).await)).await;
    let count = |outcome| got.iter().filter(|got| *got == outcome).count();
    assert_eq!((count("bought"), count("over-budget"), seller.billed()), (37, 143, 37));
    let outsider = home(&redis, 37, None);
    eventually("those that lost the race are withdrawn", || {
        (statement(&outsider)["totals"][0] == "USD 0.37").then_some(())
    })
    .await;
    let statement = statement(&outsider);
    assert_eq!(
        (&statement["payments"][0]["purchases"], &statement["budgets"][0]["left"]),
        (&37.into(), &"USD 0.00".into())
    );
    assert!(!gates[0].stderr().contains("may lose the ledger"));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn they_do_so_through_a_crash_in_mid_purchase_and_a_restart_of_redis() {
    let mut redis = Redis::start(DURABLE);
    let ([first, second, doomed], seller) = market(&redis, 40).await;
    seller.deliver(|reply| reply.after(60_000));
    let (scraper, urls) = (doomed.scraper(), ["/x", "/y", "/z"].map(|path| seller.url(path)));
    let killed = async {
        eventually("three are billed", || (seller.billed() == 3).then_some(())).await;
        seller.deliver(|reply| reply.after(100));
        doomed.kill();
    };
    tokio::join!(join_all(urls.iter().map(|url| scraper.begin("GET", url, ""))), killed);

    let gates = [first, second];
    let clients = join_all((0..60).map(async |page| buy(&gates[page % 2], &seller, &format!("/{page}")).await));
    let restarted = async {
        eventually("some are bought", || (seller.billed() > 8).then_some(())).await;
        redis.restart();
    };
    tokio::join!(clients, restarted);
    assert!(seller.billed() <= 40);
    // A reservation that the restart cut short held its money until its instance was back.
    for page in 60..70 {
        buy(&gates[page % 2], &seller, &format!("/{page}")).await;
    }
    assert_eq!((seller.billed(), &statement(&gates[0].home)["budgets"][0]["spent"]), (40, &"USD 0.40".into()));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn spending_does_not_start_again_when_redis_comes_back_empty() {
    let mut redis = Redis::start(&[]);
    let ([first, second, third], seller) = market(&redis, 5).await;
    assert!(first.stderr().contains("may lose the ledger: it does not have `appendonly yes`"), "{}", first.stderr());
    for (gate, path) in [(&first, "/1"), (&second, "/2"), (&second, "/3")] {
        assert_eq!(buy(gate, &seller, path).await, "bought");
    }
    redis.restart();
    assert_eq!(buy(&third, &seller, "/4").await, "bought");

    // Only the dead instance knows what it spent, and a newcomer has never heard of it.
    let second = second.kill();
    redis.cli(&["FLUSHALL"]);
    let newcomer = home(&redis, 5, Some(&first.home)).serve(&[]).await;
    for gate in [&first, &newcomer] {
        let got = once_recovered(&gate.scraper(), &seller.url("/5")).await.unwrap();
        assert!(got.outcome() == (503, "store-unavailable") && got.text().contains("gate1."), "{}", got.text());
        assert_eq!(gate.get(&seller.url("/free")).await.status, 200);
    }
    assert!(first.home.output(&["spend"]).2.contains("may be too low"));
    assert_eq!(statement(&second)["totals"][0], "USD 0.04", "which puts its share back");
    assert_eq!([buy(&newcomer, &seller, "/5").await, buy(&first, &seller, "/6").await], ["bought", "over-budget"]);
    assert_eq!(seller.billed(), 5);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_old_snapshot_is_not_trusted_and_an_instance_that_is_gone_can_be_written_off() {
    let mut redis = Redis::start(&[]);
    let ([first, gone, _], seller) = market(&redis, 3).await;
    assert_eq!(buy(&gone, &seller, "/1").await, "bought");
    redis.cli(&["SAVE"]);
    assert_eq!(buy(&gone, &seller, "/2").await, "bought");
    gone.kill();
    redis.restart();
    assert_eq!(buy(&first, &seller, "/3").await, "store-unavailable");

    assert_eq!(first.home.output(&["spend", "--write-off", "gate0"]).0, 2);
    assert_eq!(first.home.output(&["spend", "--write-off", "gate1"]).0, 0);
    assert_eq!(buy(&first, &seller, "/3").await, "bought");
    assert_eq!(statement(&first.home)["totals"][0], "USD 0.02", "what the snapshot had still counts");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_backup_of_an_instances_state_cannot_undo_what_it_spent_since() {
    let redis = Redis::start(DURABLE);
    let ([original, ..], seller) = market(&redis, 4).await;
    assert_eq!(buy(&original, &seller, "/1").await, "bought");
    let (original, backup) = (original.kill(), home(&redis, 4, None));
    for file in ["state/state.db", "state/state.db-wal", "state/certs/signing.key"] {
        copy(&original, &backup, file);
    }
    let original = original.serve(&[]).await;
    assert_eq!([buy(&original, &seller, "/2").await, buy(&original, &seller, "/3").await], ["bought"; 2]);
    original.kill();
    let restored = backup.serve(&[]).await;
    assert_eq!(buy(&restored, &seller, "/4").await, "over-budget", "the first purchase now counts twice");
    assert!(restored.stderr().contains("a copy or a backup"));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_limit_for_a_url_and_a_stop_bind_every_instance() {
    let redis = Redis::start(DURABLE);
    let (gates, seller) = market(&redis, 50).await;
    let mut outcomes = Vec::new();
    for gate in &gates {
        outcomes.push(buy(gate, &seller, "/same").await);
    }
    seller.deliver(|reply| reply.header("X-Robots-Tag", "noai"));
    for (gate, path) in gates.iter().cycle().zip(["/1", "/2", "/3", "/4"]) {
        outcomes.push(buy(gate, &seller, path).await);
    }
    assert_eq!(outcomes, ["bought", "bought", "already-bought", "opt-out", "opt-out", "opt-out", "payment-off"]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_instance_that_was_stopped_does_not_take_an_empty_redis_for_an_unspent_budget() {
    let redis = Redis::start(DURABLE);
    let ([buyer, absent, other], seller) = market(&redis, 2).await;
    let (absent, _) = (absent.kill(), other.kill());
    assert_eq!(buy(&buyer, &seller, "/1").await, "bought");
    let buyer = buyer.kill();
    redis.cli(&["FLUSHALL"]);
    let absent = absent.serve(&[]).await;
    assert_eq!(buy(&absent, &seller, "/2").await, "store-unavailable");

    assert_eq!(buyer.output(&["spend", "--write-off", "anyone-else"]).0, 0);
    assert_eq!([buy(&absent, &seller, "/2").await, buy(&absent, &seller, "/3").await], ["bought", "over-budget"]);
}
