//! Other hosts than a workbench's own: finding them, listing their agents, and joining those.

mod agents;
mod hub;
mod joining;
mod peer;
mod sockets;
pub mod wire;

pub use agents::{AgentRow, AgentState, Holder, Survey};
pub use hub::{GuestOpener, Hosting, Hub, News};
pub use sockets::{RunFolder, SocketFile};
