//! Telling what tools leave behind from what somebody wrote.

use std::fs::File;
use std::io::Read;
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

#[rustfmt::skip]
const LOCK_FILES: &[&str] = &[
    "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "bun.lockb", "go.sum",
    "go.work.sum", "packages.lock.json", "Package.resolved", "gradle.lockfile", "Manifest.toml",
    "cabal.project.freeze", ".terraform.lock.hcl", "pylock.toml", "conda-lock.yml", "Cargo.lock",
    "yarn.lock", "bun.lock", "deno.lock", "poetry.lock", "uv.lock", "pdm.lock", "Pipfile.lock",
    "pixi.lock", "Gemfile.lock", "composer.lock", "mix.lock", "rebar.lock", "pubspec.lock",
    "Podfile.lock", "flake.lock", "conan.lock", "renv.lock", "stack.yaml.lock", "shard.lock",
    "paket.lock", "Chart.lock", "MODULE.bazel.lock",
];
const BUILD_FOLDERS: [&str; 9] =
    ["build", "_build", "dist", "target", "obj", "coverage", "_site", "tmp", "logs"];
#[rustfmt::skip]
const REPORTS: &[&str] = &[
    "coverage.xml", "coverage.json", "coverage.out", "coverage.txt", "cover.out", "cobertura.xml",
    "lcov.info", "junit.xml", "test-results.xml", ".rspec_status", ".phpunit.result.cache",
];
/// Git looks as far for a NUL.
const SNIFFED_BYTES: u64 = 8000;

/// Whether a file pins the versions of a project's dependencies.
pub fn is_lock_file(path: &Path) -> bool {
    LOCK_FILES.iter().any(|name| path.ends_with(name))
}

/// Whether a path from the project is a log or a test report, or is in a folder that builds usually
/// fill. Unlike a cache, such a file may be somebody's work all the same.
pub fn is_build_output(path: &Path) -> bool {
    let folders = path.parent().into_iter().flatten();
    has_extension(path, &["log", "lcov", "gcov"])
        || REPORTS.iter().any(|name| path.ends_with(name))
        || folders
            .take_while(|folder| *folder != "src")
            .any(|folder| BUILD_FOLDERS.iter().any(|name| folder == *name))
}

pub fn is_binary(file: &Path) -> bool {
    let mut start = Vec::new();
    file.is_file()
        && File::open(file).and_then(|it| it.take(SNIFFED_BYTES).read_to_end(&mut start)).is_ok()
        && start.contains(&0)
}

/// A virtual or conda environment, whatever its name.
pub fn is_environment(dir: &Path) -> bool {
    dir.join("pyvenv.cfg").is_file() || dir.join("conda-meta/history").is_file()
}

pub fn is_package_folder(dir: &Path) -> bool {
    PACKAGE_FOLDERS.iter().any(|name| dir.ends_with(name)) || is_environment(dir)
}

pub fn is_cache_folder(dir: &Path) -> bool {
    CACHES.iter().any(|name| dir.ends_with(name)) || dir.join("CACHEDIR.TAG").is_file()
}

/// Whether an ignored file is one that a build or a test run would simply make again.
pub fn is_rebuildable(tree: &Path, path: &Path) -> bool {
    path.ancestors()
        .filter(|part| part.file_name().is_some())
        .any(|part| has_extension(part, COMPILED) || is_cache_folder(&tree.join(part)))
}
