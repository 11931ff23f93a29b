//! Locking state that is whole between any two statements.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic elsewhere cannot have left it half written, so poisoning is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
