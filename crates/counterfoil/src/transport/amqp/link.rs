//! One connection to RabbitMQ, which publishes one batch at a time and reads its confirms.

use std::collections::HashSet;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::ShortString;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{AsyncTcpStream, Channel, Confirmation, Connection, ConnectionProperties, Event};
use rustls::ClientConfig;

use super::publication::Publication;
use crate::transport::Outcome;

pub(super) struct Link {
    connection: Connection,
    channel: Option<Channel>,
}

impl Link {
    pub(super) async fn connect(uri: AMQPUri, tls: Arc<ClientConfig>) -> lapin::Result<Link> {
        let connection = Connection::connector(
            uri,
            lapin::runtime::default_runtime()?,
            async move |uri, runtime| {
                let (host, port) = (uri.authority.host, uri.authority.port);
                let address = runtime.to_socket_addrs((host.clone(), port));
                let stream = AsyncTcpStream::connect(&runtime, address).await?;
                Ok(match uri.scheme {
                    AMQPScheme::AMQP => stream,
                    AMQPScheme::AMQPS => stream.into_rustls(&tls.clone().into(), &host).await?,
                })
            },
            ConnectionProperties::default().with_connection_name("counterfoil".into()),
        );
        Ok(Link { connection: connection.await?, channel: None })
    }

    pub(super) fn is_open(&self) -> bool {
        self.connection.status().connected()
    }

    pub(super) fn frame_max(&self) -> u32 {
        self.connection.configuration().frame_max()
    }

    /// Answers for every publication or, after an error, for none: the return that
    /// would have undone a confirm may have been lost with the channel.
    pub(super) async fn publish(
        &mut self,
        exchange: &ShortString,
        batch: &[Publication],
    ) -> lapin::Result<Vec<Outcome>> {
        // Only a channel with nothing outstanding is kept, so no return outlives its batch.
        let channel = self.channel.take().filter(|channel| channel.status().connected());
        let publish = async {
            let channel = match channel {
                Some(channel) => channel,
                None => self.open_channel().await?,
            };
            let confirms = confirms(&channel, exchange, batch).await?;
            lapin::Result::Ok((channel, confirms))
        };
        let (channel, confirms) = tokio::select! {
            biased;
            () = self.blocked() => {
                let cause = "it blocks publishers; clear its memory or disk alarm";
                return Err(io::Error::other(cause).into());
            }
            published = publish => published?,
        };
        self.channel = Some(channel);
        Ok(outcomes(batch, confirms))
    }

    pub(super) async fn open_channel(&self) -> lapin::Result<Channel> {
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions { nowait: false }).await?;
        Ok(channel)
    }

    /// Ends once the broker has stopped reading from this connection.
    async fn blocked(&self) {
        let mut events = pin!(self.connection.events_listener());
        while !self.connection.status().blocked() {
            match events.next().await {
                Some(Event::ConnectionBlocked(_)) => return,
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    }
}

async fn confirms(
    channel: &Channel,
    exchange: &ShortString,
    batch: &[Publication],
) -> lapin::Result<Vec<Confirmation>> {
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let confirms =
        join_all(batch.iter().map(async |Publication { routing_key, properties, body }| {
            let (exchange, key) = (exchange.clone(), routing_key.clone());
            channel.basic_publish(exchange, key, options, body, properties.clone()).await?.await
        }))
        .await;
    // The broker's own error says why; the others only say that the channel is closed.
    let mut errors = confirms.iter().filter_map(|confirm| confirm.as_ref().err());
    match errors.find(|error| error.is_amqp_error()) {
        Some(error) => Err(error.clone()),
        None => confirms.into_iter().collect(),
    }
}

/// RabbitMQ confirms a message that it routed nowhere, after returning it. lapin attaches
/// that return to whichever confirm comes next, so returns are matched here by message id.
fn outcomes(batch: &[Publication], confirms: Vec<Confirmation>) -> Vec<Outcome> {
    let acknowledged: Vec<_> = confirms.iter().map(Confirmation::is_ack).collect();
    let returned: HashSet<_> = confirms
        .into_iter()
        .filter_map(Confirmation::take_message)
        .map(|message| message.properties.message_id().clone())
        .collect();
    let outcome = |(publication, acknowledged): (&Publication, bool)| {
        if returned.contains(publication.properties.message_id()) {
            Outcome::retry(
                "RabbitMQ routed it to no queue; declare or bind one for its routing key",
            )
        } else if acknowledged {
            Outcome::Delivered
        } else {
            Outcome::defer("RabbitMQ refused it, as it does when a queue is full or has failed")
        }
    };
    batch.iter().zip(acknowledged).map(outcome).collect()
}
