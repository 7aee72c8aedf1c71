//! Full confinement. A work tree has an *enclosure*: namespaces that a *keeper* process holds. Each
//! command starts in there with a *view* of the files, and a *watcher* hears of its every write.

mod blocks;
mod channel;
mod confined;
mod enclosure;
mod keeper;
mod layers;
mod network;
mod passage;
mod view;
mod watcher;

pub use confined::Confined;
pub use enclosure::{Enclosure, remedy};
pub use keeper::{KEEPER_ARGUMENT, serve_as_keeper};
