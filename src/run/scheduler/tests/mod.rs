//! Seeded tests of the pure core: decisions, the scheduler and the ledger, with no process or file.

mod model;
mod pacing;
mod world;
