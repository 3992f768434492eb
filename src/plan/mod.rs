//! From a request to a plan. Whatever can be refused is refused here, before any launch.

pub mod branch_names;
mod checks;
pub mod content;
mod error;
mod expansion;
pub mod items;
mod items_error;
pub mod layout;
mod near_miss;
mod nested;
pub mod paths;
pub mod placeholders;
mod portable;
pub mod programs;
pub mod prompt;
pub mod review;
mod roles;
pub mod rounds;
pub mod screening;
mod selection;
pub mod shell;
mod validated;
pub mod verify;

pub use self::error::{MissingValue, PlanError, not_allowed};
pub use self::portable::PortablePlan;
pub use self::roles::AgentAndModel;
pub use self::selection::{check_indexes, check_launches, selected};
pub use self::validated::Plan;
