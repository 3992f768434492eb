//! The MCP server and its one tool. Only this layer knows the protocol.

pub mod arguments;
mod call;
pub mod listing;
mod roots;
pub mod server;
pub mod stand_in;
mod transport;
