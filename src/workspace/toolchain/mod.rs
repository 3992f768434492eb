//! What builds and tests need besides the snapshot: installed packages, the folders above the
//! project, and programs on `PATH`. Whatever leads into the project is pointed at the checkout.

mod copy;
pub mod ignored_files;
pub mod layout;
pub mod parent_dirs;
pub mod programs;
