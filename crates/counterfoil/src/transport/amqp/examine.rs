//! Examines what AMQP tells without publishing: the login, and whether the exchange or the queue exists.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::FieldTable;

use super::link::Link;
use super::{AmqpDestination, short};
use crate::doctor::Finding;
use crate::transport::Traffic;
use crate::transport::examine::unreachable;

pub(super) async fn destination(to: &AmqpDestination, traffic: &Traffic) -> Vec<Finding> {
    let link = match to.link().await {
        Ok(link) => link,
        Err(error) => {
            return vec![unreachable(format_args!("cannot connect to RabbitMQ: {error}"))];
        }
    };
    let place = format!("RabbitMQ at {}:{}", to.uri.authority.host, to.uri.authority.port);
    let mut findings = vec![Finding::ok("connection", place)];
    if to.exchange.as_str().is_empty() {
        // The default exchange routes to the queue that is named as the key.
        for queue in traffic.subjects(&to.subject).iter().filter(|key| !key.contains('*')) {
            findings.push(look_for(&link, "queue", queue).await);
        }
    } else {
        findings.push(look_for(&link, "exchange", to.exchange.as_str()).await);
    }
    findings
}

/// A passive declaration makes nothing. One that fails closes its channel, so each has its own.
async fn look_for(link: &Link, kind: &str, name: &str) -> Finding {
    let wire_name = match short("`subject`", name) {
        Ok(name) => name,
        Err(problem) => return Finding::failure("subject", problem, "shorten it"),
    };
    let looking = async {
        let (channel, arguments) = (link.open_channel().await?, FieldTable::default());
        if kind == "queue" {
            let options = QueueDeclareOptions { passive: true, ..Default::default() };
            return channel.queue_declare(wire_name, options, arguments).await.map(drop);
        }
        let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
        channel.exchange_declare(wire_name, ExchangeKind::Direct, options, arguments).await
    };
    match looking.await {
        Ok(()) => Finding::ok(
            "subject",
            format_args!(
                "the {kind} {name} exists; AMQP does not tell whether it is durable, or its size limit"
            ),
        ),
        Err(error) if error.to_string().contains("NOT_FOUND") => Finding::failure(
            "subject",
            format_args!("there is no {kind} {name}"),
            "declare it as durable, or correct `subject` and `options.exchange`",
        ),
        Err(error) => Finding::warning(
            "subject",
            format_args!("cannot tell whether the {kind} {name} exists: {error}"),
            "check it with rabbitmqctl",
        ),
    }
}
