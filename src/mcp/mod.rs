//! The MCP server and its one tool. Only this layer knows the protocol.

pub mod arguments;
mod call;
pub mod listing;
pub mod mock_server;
mod roots;
pub mod server;
mod tasks;
mod transport;
