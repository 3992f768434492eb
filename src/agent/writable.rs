//! Where every confined process may write, whatever its agent.

use std::path::{Path, PathBuf};

use super::environment::Environment;
use crate::sys::files;

const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"];

/// What a tool downloads or keeps, and never the folder beside it that holds its settings or the
/// programs on `PATH`.
#[rustfmt::skip]
const CACHES: &[(&str, &[&str])] = &[
    ("cargo", &["$CARGO_HOME/registry", "$CARGO_HOME/git"]),
    ("npm", &["$HOME/.npm", "$XDG_CACHE_HOME/node-gyp"]),
    ("corepack", &["$XDG_CACHE_HOME/node/corepack"]),
    ("yarn", &["$XDG_CACHE_HOME/yarn", "$HOME/.yarn/berry", "$XDG_DATA_HOME/yarn/berry"]),
    ("pnpm", &["$XDG_CACHE_HOME/pnpm", "$XDG_DATA_HOME/pnpm/store"]),
    ("bun", &["$HOME/.bun/install/cache"]),
    ("deno", &["$XDG_CACHE_HOME/deno"]),
    ("cypress", &["$XDG_CACHE_HOME/Cypress"]),
    ("electron", &["$XDG_CACHE_HOME/electron"]),
    ("playwright", &["$XDG_CACHE_HOME/ms-playwright"]),
    ("prisma", &["$XDG_CACHE_HOME/prisma"]),
    ("puppeteer", &["$HOME/.cache/puppeteer"]),
    ("pip3", &["$XDG_CACHE_HOME/pip"]),
    ("uv", &["$XDG_CACHE_HOME/uv"]),
    ("poetry", &["$XDG_CACHE_HOME/pypoetry"]),
    ("pdm", &["$XDG_CACHE_HOME/pdm"]),
    ("pipenv", &["$XDG_CACHE_HOME/pipenv"]),
    ("pixi", &["$XDG_CACHE_HOME/rattler"]),
    ("pre-commit", &["$XDG_CACHE_HOME/pre-commit"]),
    ("virtualenv", &["$XDG_CACHE_HOME/virtualenv", "$XDG_DATA_HOME/virtualenv"]),
    ("go", &["$XDG_CACHE_HOME/go-build", "$GOPATH/pkg"]),
    ("golangci-lint", &["$XDG_CACHE_HOME/golangci-lint"]),
    ("staticcheck", &["$XDG_CACHE_HOME/staticcheck"]),
    ("mvn", &["$HOME/.m2/repository", "$HOME/.m2/wrapper"]),
    ("gradle", &[
        "$HOME/.gradle/.tmp", "$HOME/.gradle/caches", "$HOME/.gradle/daemon",
        "$HOME/.gradle/native", "$HOME/.gradle/notifications", "$HOME/.gradle/workers",
        "$HOME/.gradle/wrapper",
    ]),
    ("sbt", &["$XDG_CACHE_HOME/coursier", "$HOME/.sbt/boot"]),
    ("dotnet", &["$HOME/.nuget/packages", "$XDG_DATA_HOME/NuGet"]),
    ("bundle", &["$HOME/.bundle/cache", "$XDG_CACHE_HOME/gem"]),
    ("composer", &["$XDG_CACHE_HOME/composer"]),
    ("zig", &["$XDG_CACHE_HOME/zig"]),
    ("ccache", &["$XDG_CACHE_HOME/ccache"]),
    ("sccache", &["$XDG_CACHE_HOME/sccache"]),
];

/// Where those tools keep their caches on macOS instead.
const MAC_CACHES: &[(&str, &[&str])] = &[
    ("npm", &["$HOME/Library/Caches/node-gyp"]),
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

/// The interpreters and toolchains that an install fetches when a project pins their version.
/// The user's other projects run them too, so only an agent that may install gets them.
const TOOLCHAINS: &[(&str, &[&str])] = &[
    ("uv", &["$XDG_DATA_HOME/uv/python"]),
    ("pnpm", &["$XDG_DATA_HOME/pnpm/.tools"]),
    ("gradle", &["$HOME/.gradle/jdks"]),
];

/// Cargo's locks, which keep two copies from filling the registry at once.
const LOCKS: &[&str] = &["$CARGO_HOME/.package-cache", "$CARGO_HOME/.package-cache-mutate"];

/// Devices and package caches. If `may_install`, the missing cache of an installed tool is made,
/// since the tool could not make it once confined.
pub fn common(env: &Environment, may_install: bool) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = DEVICES.iter().map(PathBuf::from).collect();
    let mac_caches = if cfg!(target_os = "macos") { MAC_CACHES } else { &[] };
    let toolchains = if may_install { TOOLCHAINS } else { &[] };
    for (program, caches) in CACHES.iter().chain(mac_caches).chain(toolchains) {
        // A host that was started from the desktop lacks the PATH that an agent's shell gets from rustup.
        let is_installed = || {
            env.get("PATH").and_then(|path| files::find_program(program, path)).is_some()
                || (*program == "cargo"
                    && expand("$CARGO_HOME/", env).is_some_and(|it| it.is_dir()))
        };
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
