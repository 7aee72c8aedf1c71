//! An enclosure has a network of its own, with only loopback. These are the ways in and out of it.

mod connections;
mod loopback;
mod proxy;
mod relay;
mod routing;

pub use connections::Connections;
pub use loopback::Loopback;
pub use proxy::Proxy;
