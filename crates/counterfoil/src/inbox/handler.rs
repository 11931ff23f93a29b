//! What a consumer calls for each event.

use sqlx::Transaction;

use super::Driver;
use crate::Message;

/// Why a handler failed. Its text is stored for operators, so leave secrets out of it.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// Applies one event, in a transaction that already holds its claim.
///
/// Any `async fn(&mut Transaction<'_, DB>, &Message) -> Result<(), E>` is a handler. Implement
/// the trait for one that has state.
///
/// What it does in the transaction happens once. Anything else, such as an email,
/// happens at least once: pass the event's `source` and `id` on as an idempotency key.
pub trait Handler<DB: Driver>: Send + Sync + 'static {
    /// An error or a panic rolls the transaction back, and the event is tried again later.
    fn handle(
        &self,
        transaction: &mut Transaction<'_, DB>,
        message: &Message,
    ) -> impl Future<Output = Result<(), HandlerError>> + Send;
}

impl<DB: Driver, F, E: Into<HandlerError>> Handler<DB> for F
where
    F: for<'a, 'c> Call<&'a mut Transaction<'c, DB>, &'a Message, Error = E>,
{
    async fn handle(
        &self,
        transaction: &mut Transaction<'_, DB>,
        message: &Message,
    ) -> Result<(), HandlerError> {
        self.call(transaction, message).await.map_err(Into::into)
    }
}

/// An async function whose future is `Send`, which `AsyncFn` cannot ask for.
pub trait Call<T, M>: Send + Sync + 'static {
    /// What it fails with.
    type Error;
    /// What it returns.
    type Future: Future<Output = Result<(), Self::Error>> + Send;

    /// Calls it.
    fn call(&self, transaction: T, message: M) -> Self::Future;
}

impl<T, M, F, Fut, E> Call<T, M> for F
where
    F: Fn(T, M) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), E>> + Send,
{
    type Error = E;
    type Future = Fut;

    fn call(&self, transaction: T, message: M) -> Fut {
        self(transaction, message)
    }
}
