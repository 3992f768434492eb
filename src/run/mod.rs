//! Carrying a request out.
//!
//! `decision` says what a command means for a run, and `admission` opens a pass for it. Within a
//! pass, a pure `scheduler` chooses and the `dispatcher` acts: every event goes through the
//! dispatcher and into the journal before anyone hears of it. `landing` changes the user's files.

mod admission;
pub mod decision;
pub mod detached_process;
mod dispatcher;
mod error;
mod findings;
mod gate;
mod landing;
pub mod manager;
pub mod progress;
pub mod request;
mod scheduler;
mod slot_number;
pub mod ticket;
pub mod worker_handle;

pub use self::admission::{Context, list_items};
pub use self::error::RunError;

/// Runs disk or process work off the thread that refills slots.
pub async fn blocking<T: Send + 'static, E: Into<RunError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, RunError> {
    let span = tracing::Span::current();
    let task = tokio::task::spawn_blocking(move || span.in_scope(work));
    task.await.map_err(RunError::internal)?.map_err(Into::into)
}
