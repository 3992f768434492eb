//! Starting a process that can write only under some paths and cannot read some others, with Landlock.

use std::io;
use std::path::PathBuf;
use std::process::{Child, Command};

pub use self::platform::{Sandbox, is_available};

pub const UNAVAILABLE: &str =
    "this system has no Landlock (Linux 5.19 or later, with it turned on)";

#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub writable: Vec<PathBuf>,
    /// Files and folders that cannot be read, with their links resolved.
    pub hidden: Vec<PathBuf>,
    /// Paths that can be read though a folder above them is hidden, or cannot be listed.
    pub readable: Vec<PathBuf>,
}

#[cfg(target_os = "linux")]
mod platform {
    use std::cell::OnceCell;
    use std::collections::{BTreeSet, HashSet};
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;
    use std::sync::mpsc::{self, Receiver, SyncSender};
    use std::thread;

    use landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
        RulesetCreatedAttr, RulesetError, path_beneath_rules,
    };

    use super::*;
    use crate::sys::capabilities;

    /// Before version 2 a rename between folders always fails, which breaks every build tool.
    /// Listing is left alone, since a folder that holds a secret could not be listed at all.
    fn ruleset() -> Result<RulesetCreated, RulesetError> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_write(ABI::V2) | AccessFs::ReadFile)?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::Truncate)?
            .create()
    }

    pub fn is_available() -> bool {
        ruleset().is_ok()
    }

    /// A policy as the kernel holds it. Its rules are bound to the files that existed when it was made.
    ///
    /// The processes that one sandbox starts can read each other's memory. Those that run at the
    /// same time and hold different credentials each need their own: see [`Sandbox::sibling`].
    pub struct Sandbox {
        rules: RulesetCreated,
        spawner: OnceCell<Spawner>,
    }

    impl Sandbox {
        pub fn new(policy: &Policy) -> io::Result<Self> {
            let writes = path_beneath_rules(&policy.writable, AccessFs::from_write(ABI::V3));
            let reads = path_beneath_rules(all_but_hidden(policy), AccessFs::ReadFile);
            let rules = ruleset().and_then(|set| set.add_rules(writes)?.add_rules(reads));
            Ok(Self { rules: rules.map_err(io::Error::other)?, spawner: OnceCell::new() })
        }

        /// A sandbox with the same rules, whose processes are kept apart from this one's.
        pub fn sibling(&self) -> io::Result<Self> {
            Ok(Self { rules: self.rules.try_clone()?, spawner: OnceCell::new() })
        }

        pub fn spawn(&self, command: Command) -> io::Result<Child> {
            if let Some(spawner) = self.spawner.get() {
                return spawner.spawn(command);
            }
            let spawner = Spawner::start(self.rules.try_clone()?)?;
            self.spawner.get_or_init(|| spawner).spawn(command)
        }
    }

    /// A confined thread, whose children inherit its rules. It is kept from one launch to the
    /// next, because the kernel copies every rule when it confines a thread.
    struct Spawner {
        commands: SyncSender<Command>,
        children: Receiver<io::Result<Child>>,
    }

    impl Spawner {
        fn start(rules: RulesetCreated) -> io::Result<Self> {
            // Landlock lets a child inspect the thread that started it, and so read this process's
            // keys. The kernel refuses that if the process is not dumpable.
            nix::sys::prctl::set_dumpable(false)?;
            let (commands, next_command) = mpsc::sync_channel::<Command>(1);
            let (reply, children) = mpsc::sync_channel(1);
            thread::Builder::new().spawn(move || {
                let confined = confine_this_thread(rules);
                for mut command in next_command {
                    let child = match &confined {
                        Ok(()) => command.spawn(),
                        Err(error) => Err(io::Error::other(error.to_string())),
                    };
                    // The command holds the child's end of any socket, which has to close first.
                    drop(command);
                    if reply.send(child).is_err() {
                        return;
                    }
                }
            })?;
            Ok(Self { commands, children })
        }

        fn spawn(&self, command: Command) -> io::Result<Child> {
            self.commands.send(command).map_err(io::Error::other)?;
            self.children.recv().map_err(io::Error::other)?
        }
    }

    fn confine_this_thread(rules: RulesetCreated) -> io::Result<()> {
        rules.restrict_self().map_err(io::Error::other)?;
        capabilities::drop_inspecting()
    }

    /// Landlock can only allow, so this lists every neighbour on the way down to each hidden path.
    fn all_but_hidden(policy: &Policy) -> Vec<PathBuf> {
        let hidden: HashSet<&Path> = policy.hidden.iter().map(PathBuf::as_path).collect();
        let on_the_way: BTreeSet<&Path> =
            hidden.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        // A rule on another hard link to a hidden file would open the file under both names.
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let has_links =
            |path: &&Path| path.metadata().is_ok_and(|it| it.is_file() && it.nlink() > 1);
        let linked: HashSet<_> = hidden.iter().copied().filter(has_links).map(identity).collect();

        let named = policy.readable.iter().chain(&policy.writable);
        let mut allowed = vec![PathBuf::from("/")];
        allowed.extend(named.filter_map(|path| path.canonicalize().ok()));
        for folder in &on_the_way {
            if folder.ancestors().any(|above| hidden.contains(above)) {
                continue;
            }
            // A rule on a link would open its target, which has a rule of its own unless it is hidden.
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let real = entries.filter(|entry| entry.file_type().is_ok_and(|it| !it.is_symlink()));
            allowed.extend(real.map(|entry| entry.path()));
        }
        allowed.retain(|path| {
            !hidden.contains(path.as_path())
                && !on_the_way.contains(path.as_path())
                && (linked.is_empty() || !linked.contains(&identity(path)))
        });
        allowed
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use super::*;

    pub fn is_available() -> bool {
        false
    }

    pub enum Sandbox {}

    impl Sandbox {
        pub fn new(_: &Policy) -> io::Result<Self> {
            Err(io::Error::other(UNAVAILABLE))
        }

        pub fn sibling(&self) -> io::Result<Self> {
            match *self {}
        }

        pub fn spawn(&self, _: Command) -> io::Result<Child> {
            match *self {}
        }
    }
}
