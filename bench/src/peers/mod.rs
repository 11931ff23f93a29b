//! The peers that this program runs itself, each as a process of its own.

mod ceiling;
pub(crate) mod publisher;
mod textbook;

#[derive(clap::Subcommand)]
pub(crate) enum Peer {
    SkipLocked(textbook::Options),
    RowByRow { database: String, broker: String },
    Ceiling { broker: String, events: usize },
}

impl Peer {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Peer::SkipLocked(options) => textbook::skip_locked(options).await,
            Peer::RowByRow { database, broker } => textbook::row_by_row(&database, &broker).await,
            Peer::Ceiling { broker, events } => ceiling::run(&broker, events).await,
        }
    }
}
