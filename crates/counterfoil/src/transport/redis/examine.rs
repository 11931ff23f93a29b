//! Examines a server's persistence and eviction. It makes no stream and no group.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{InfoDict, RedisResult, cmd};

use super::destination::size_limit;
use super::server::{Server, within};
use crate::doctor::Finding;
use crate::transport::examine::{risk, unreachable};
use crate::transport::{Subject, Traffic};

const DEADLINE: Duration = Duration::from_secs(10);

pub(super) async fn destination(
    server: &Server,
    stream: &Subject,
    traffic: &Traffic,
) -> Vec<Finding> {
    let mut findings = examine(server, traffic.subjects(stream), traffic).await;
    findings.extend(traffic.unconfirmed());
    findings
}

pub(super) async fn input(server: &Server, stream: &str) -> Vec<Finding> {
    examine(server, [stream.to_owned()].into(), &Traffic::of_input()).await
}

async fn examine(server: &Server, streams: BTreeSet<String>, traffic: &Traffic) -> Vec<Finding> {
    let examining = async {
        let mut lease = server.lease().await?;
        let connection = lease.commands();
        let mut findings = vec![Finding::ok("connection", format_args!("Redis at {server:?}"))];
        findings.extend(match durability(connection, traffic).await {
            Err(error) if error.code().is_some() => vec![risk(
                format_args!("its settings cannot be read: {}", server.explain(&error)),
                "allow INFO, or check `appendonly` and `maxmemory-policy` yourself",
            )],
            found => found?,
        });
        let limit = size_limit(connection).await;
        let setting = "the lesser of proto-max-bulk-len and client-query-buffer-limit";
        findings.extend((limit < usize::MAX).then(|| traffic.size(setting, limit as u64)));
        for stream in streams.iter().filter(|stream| !stream.contains('*')) {
            let kind: Option<String> = cmd("TYPE").arg(stream).query_async(connection).await.ok();
            findings.extend(kind.filter(|kind| kind != "stream" && kind != "none").map(|kind| {
                let message = format_args!("the key {stream} holds a {kind}, not a stream");
                Finding::failure("subject", message, "choose another `subject`")
            }));
        }
        Ok(findings)
    };
    within(DEADLINE, examining)
        .await
        .unwrap_or_else(|error| vec![unreachable(server.explain(&error))])
}

async fn durability(
    connection: &mut MultiplexedConnection,
    traffic: &Traffic,
) -> RedisResult<Vec<Finding>> {
    // Hosted servers often hide CONFIG, and hardly ever INFO.
    let info: InfoDict = cmd("INFO").query_async(connection).await?;
    let sync = cmd("CONFIG").arg("GET").arg("appendfsync").query_async(connection).await;
    let sync: Option<String> =
        sync.ok().and_then(|found: HashMap<String, _>| found.into_values().next());
    let field = |name| info.get::<String>(name).unwrap_or_default();
    let (appends, policy) = (field("aof_enabled") == "1", field("maxmemory_policy"));
    let problems = [
        (field("role") == "slave").then(|| {
            Finding::failure(
                "durability",
                "it is a replica, which takes no writes",
                "give the primary's URL",
            )
        }),
        (field("cluster_enabled") == "1").then(|| {
            risk(
                "it is a node of a cluster, so it takes only the streams whose slots it serves",
                "use a server that is not in a cluster",
            )
        }),
        (!appends).then(|| {
            traffic.loss(
                "appendonly is off, so a crash loses all since the last snapshot",
                "set `appendonly yes`",
            )
        }),
        sync.filter(|sync| appends && sync != "always").map(|sync| {
            risk(
                format_args!("appendfsync is {sync}, so a power cut loses the last entries"),
                "set `appendfsync always`",
            )
        }),
        // The other policies evict only keys that expire, and nothing is evicted without a limit.
        (policy.starts_with("allkeys") && field("maxmemory") != "0").then(|| {
            traffic.loss(
                format_args!("maxmemory-policy is {policy}, so a whole stream can be evicted"),
                "set `maxmemory-policy noeviction`",
            )
        }),
    ];
    let fine = Finding::ok("durability", "it keeps an append-only file, and evicts no stream");
    Ok(fine.unless(problems.into_iter().flatten()))
}
