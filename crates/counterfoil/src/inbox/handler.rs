//! What a consumer calls for each event.

use futures_util::future::BoxFuture;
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

impl<DB: Driver, F> Handler<DB> for F
where
    F: for<'a, 'c> Call<'a, 'c, DB> + Send + Sync + 'static,
{
    async fn handle(
        &self,
        transaction: &mut Transaction<'_, DB>,
        message: &Message,
    ) -> Result<(), HandlerError> {
        self.call(transaction, message).await
    }
}

/// An async function whose future is `Send`, which `AsyncFn` cannot ask for.
/// The last parameter tells the compiler that `'c` outlives `'a`.
pub trait Call<'a, 'c, DB: Driver, Outlives = &'a &'c ()> {
    /// Calls it.
    fn call(
        &self,
        transaction: &'a mut Transaction<'c, DB>,
        message: &'a Message,
    ) -> BoxFuture<'a, Result<(), HandlerError>>;
}

impl<'a, 'c, DB: Driver, F, Fut, E> Call<'a, 'c, DB> for F
where
    F: Fn(&'a mut Transaction<'c, DB>, &'a Message) -> Fut,
    Fut: Future<Output = Result<(), E>> + Send + 'a,
    E: Into<HandlerError>,
{
    fn call(
        &self,
        transaction: &'a mut Transaction<'c, DB>,
        message: &'a Message,
    ) -> BoxFuture<'a, Result<(), HandlerError>> {
        let handling = self(transaction, message);
        Box::pin(async move { handling.await.map_err(Into::into) })
    }
}
