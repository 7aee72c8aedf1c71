//! What crab needs of the operating system: locks, private files, file watches and careful writes.

mod database;
mod files;
pub mod foreground;
mod locking;
mod private;
mod watch;

pub use database::{check_integrity, is_damage, wipe_deleted_rows};
pub use files::{
    BYTE_ORDER_MARK, MAX_FILE_BYTES, is_behind_link, read, remove_all, replace, replace_with_mode,
    sync, write,
};
pub use locking::{RUNTIME_THREAD, lock};
pub use private::{create_private_folder, private_scratch, reserve_private, write_private};
pub use watch::FileWatch;
