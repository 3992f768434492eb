//! Settings from flags, variables and the config file, in that order of priority.

mod agent;
pub mod credentials;
mod duration;
pub mod encoding;
pub mod env_file;
pub mod escalation;
mod file;
pub mod launcher;
mod mcp_server;
mod paths;
mod project;
mod reader;
mod schema;
mod settings;
mod variable;

pub use self::agent::{AgentConfig, Api, Confine, Effort, Price, Prices};
pub use self::duration::duration_of;
pub use self::file::{Limits, MAX_ITEMS_CEILING, WorkspaceConfig};
pub use self::mcp_server::McpServerConfig;
pub use self::paths::{Folder, PROGRAM, absolute, resolve_path, resolve_program};
pub use self::project::TooWide;
pub use self::reader::{ConfigError, line_at, line_of, parse_toml, read_text, read_toml};
pub use self::schema::schema;
pub use self::settings::{DEFAULT_AGENT_VARIABLES, FlagCredentials, Settings};
pub use self::variable::VariableName;
