//! Telling what tools leave behind from what somebody wrote.

use std::path::Path;

use super::disk::has_extension;

/// Ignore patterns that apply even in a project that forgot them.
pub const ALWAYS_IGNORED: [&str; 5] =
    ["__pycache__/", "*.pyc", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/"];

/// Folders that hold installed packages, unless the project tracks files in them.
pub const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", ".venv"];

#[rustfmt::skip]
const CACHES: &[&str] = &[
    "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox",
    ".eggs", ".coverage", "htmlcov", ".nyc_output", ".cache", ".eslintcache", ".parcel-cache",
    ".next", ".nuxt", ".svelte-kit", ".turbo", ".vite", ".gradle", ".dart_tool", ".zig-cache",
    "CMakeFiles", ".DS_Store", "node_modules", ".venv",
];
#[rustfmt::skip]
const COMPILED: &[&str] = &[
    "pyc", "pyo", "o", "a", "so", "dylib", "pyd", "rlib", "rmeta", "class", "gcda", "gcno",
    "profraw", "tsbuildinfo", "egg-info",
];

/// A virtual or conda environment, whatever its name.
pub fn is_environment(dir: &Path) -> bool {
    dir.join("pyvenv.cfg").is_file() || dir.join("conda-meta/history").is_file()
}

pub fn is_package_folder(dir: &Path) -> bool {
    PACKAGE_FOLDERS.iter().any(|name| dir.ends_with(name)) || is_environment(dir)
}

/// Whether an ignored file is one that a build or a test run would simply make again.
pub fn is_rebuildable(tree: &Path, path: &Path) -> bool {
    path.ancestors().filter(|part| part.file_name().is_some()).any(|part| {
        CACHES.iter().any(|name| part.ends_with(name))
            || has_extension(part, COMPILED)
            || tree.join(part).join("CACHEDIR.TAG").is_file()
    })
}
