//! Carrying a plan out. A pure scheduler decides, and one dispatcher per run drives it:
//! every event passes through that dispatcher, into the journal, before anyone hears of it.

mod admission;
mod dispatcher;
mod fleet;
pub mod manager;
mod merger;
mod review;
mod scheduler;
pub mod slot;
pub mod ticket;

use crate::domain::refusal::Refusal;

/// Runs disk or process work off the thread that refills slots.
pub async fn blocking<T: Send + 'static, E: Into<Refusal> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(Refusal::internal)?.map_err(Into::into)
}
