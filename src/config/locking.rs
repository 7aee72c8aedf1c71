//! Taking a lock, whatever became of the thread that last held it.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic is reported where it happens, and must not spread to the sessions that share a lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
