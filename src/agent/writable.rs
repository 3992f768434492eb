//! Where every confined process may write, whatever its agent.

use std::path::{Path, PathBuf};

use super::environment::Environment;
use crate::sys::files;

const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"];

/// A tool's caches, and never the folder beside them that holds its programs or settings.
const CACHES: &[(&str, &[&str])] = &[
    ("cargo", &["$CARGO_HOME/registry", "$CARGO_HOME/git"]),
    ("npm", &["$HOME/.npm"]),
    ("yarn", &["$XDG_CACHE_HOME/yarn", "$HOME/.yarn/berry"]),
    ("pnpm", &["$XDG_CACHE_HOME/pnpm", "$XDG_DATA_HOME/pnpm/store"]),
    ("bun", &["$HOME/.bun/install/cache"]),
    ("deno", &["$XDG_CACHE_HOME/deno"]),
    ("pip3", &["$XDG_CACHE_HOME/pip"]),
    ("uv", &["$XDG_CACHE_HOME/uv"]),
    ("poetry", &["$XDG_CACHE_HOME/pypoetry"]),
    ("go", &["$XDG_CACHE_HOME/go-build", "$GOPATH/pkg"]),
    ("mvn", &["$HOME/.m2/repository"]),
    (
        "gradle",
        &[
            "$HOME/.gradle/caches",
            "$HOME/.gradle/daemon",
            "$HOME/.gradle/native",
            "$HOME/.gradle/wrapper",
        ],
    ),
    ("dotnet", &["$HOME/.nuget/packages"]),
    ("composer", &["$XDG_CACHE_HOME/composer"]),
    ("ccache", &["$XDG_CACHE_HOME/ccache"]),
    ("sccache", &["$XDG_CACHE_HOME/sccache"]),
];

/// Where those tools keep their caches on macOS instead.
const MAC_CACHES: &[(&str, &[&str])] = &[
    ("yarn", &["$HOME/Library/Caches/Yarn"]),
    ("pnpm", &["$HOME/Library/Caches/pnpm", "$HOME/Library/pnpm/store"]),
    ("deno", &["$HOME/Library/Caches/deno"]),
    ("pip3", &["$HOME/Library/Caches/pip"]),
    ("poetry", &["$HOME/Library/Caches/pypoetry"]),
    ("go", &["$HOME/Library/Caches/go-build"]),
    ("composer", &["$HOME/Library/Caches/composer"]),
    ("ccache", &["$HOME/Library/Caches/ccache"]),
    ("sccache", &["$HOME/Library/Caches/Mozilla.sccache"]),
];

/// Cargo's locks, which keep two copies from filling the registry at once.
const LOCKS: &[&str] = &["$CARGO_HOME/.package-cache", "$CARGO_HOME/.package-cache-mutate"];

/// Devices and package caches. If `may_install`, the missing cache of an installed tool is made,
/// since the tool could not make it once confined.
pub fn common(env: &Environment, may_install: bool) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = DEVICES.iter().map(PathBuf::from).collect();
    let mac_caches = if cfg!(target_os = "macos") { MAC_CACHES } else { &[] };
    for (program, caches) in CACHES.iter().chain(mac_caches) {
        let is_installed =
            || env.get("PATH").and_then(|path| files::find_program(program, path)).is_some();
        for cache in caches.iter().filter_map(|cache| expand(cache, env)) {
            if may_install
                && !cache.exists()
                && is_installed()
                && let Err(error) = std::fs::create_dir_all(&cache)
            {
                tracing::debug!("cannot create the cache {}: {error}", cache.display());
            }
            paths.push(cache);
        }
    }
    for lock in LOCKS.iter().filter_map(|lock| expand(lock, env)) {
        if may_install {
            // Creating the lock fails, as it should, if the lock exists or Cargo has no folder.
            let _ = std::fs::File::create_new(&lock);
        }
        paths.push(lock);
    }
    paths.retain(|path| path.exists());
    paths
}

fn expand(place: &str, env: &Environment) -> Option<PathBuf> {
    let (variable, rest) = place.strip_prefix('$')?.split_once('/')?;
    let under_home = match variable {
        "CARGO_HOME" => ".cargo",
        "GOPATH" => "go",
        "XDG_CACHE_HOME" => ".cache",
        "XDG_DATA_HOME" => ".local/share",
        _ => "",
    };
    let usual = || Some(Path::new(env.get("HOME")?).join(under_home));
    Some(env.get(variable).map(PathBuf::from).or_else(usual)?.join(rest))
        .filter(|path| path.is_absolute())
}
