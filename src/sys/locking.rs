//! Keeps one thread's panic from spreading to the others.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The threads that do sessions' work have this name. A panic on one is caught, and the other
/// sessions go on.
pub const RUNTIME_THREAD: &str = "crab-runtime";

/// A panic is reported where it happens, and must not spread to the sessions that share a lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
