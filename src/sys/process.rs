//! Settings of this process and of its direct children.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::utsname::{UtsName, uname};
use nix::unistd::{Pid, Uid, User};

/// This very program, even after an upgrade has replaced its file.
pub fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Makes orphaned descendants this process's children, so that it can find and end them.
/// A failure is not an error: [`is_subreaper`] tells the callers that need to know.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

/// Whether [`adopt_orphans`] has worked. It cannot on macOS, or under some emulators of Linux.
pub fn is_subreaper() -> bool {
    #[cfg(target_os = "linux")]
    return nix::sys::prctl::get_child_subreaper() == Ok(true);
    #[cfg(not(target_os = "linux"))]
    false
}

/// Leaves the parent's session, so that a signal to the host's group cannot stop a sweep.
/// `name` is only for process listings, so a failure to set it is ignored.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn detach(name: &std::ffi::CStr) {
    // Fails only for a group leader, which a launcher has already set apart.
    let _ = nix::unistd::setsid();
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_name(name);
}

/// Leaves the parent's process group but not its session. Children that it has stay behind.
pub fn leave_group() {
    // Fails only for a session leader, which has its own group already.
    let _ = nix::unistd::setpgid(Pid::this(), Pid::this());
}

/// Has the kernel send the child SIGTERM when the calling thread ends. That thread must wait for it.
#[cfg_attr(target_os = "linux", expect(unsafe_code, reason = "pre_exec has no safe form"))]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn die_with_caller(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: the hook makes one system call, which neither allocates nor takes a lock.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, move || {
            Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGTERM)?)
        });
    }
}

/// Raises the open-file limit for hundreds of workers, and returns the limit before.
pub fn raise_open_files() -> Option<u64> {
    // macOS reports no hard limit, yet may refuse more than its `OPEN_MAX`.
    let wanted = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    setrlimit(Resource::RLIMIT_NOFILE, hard.min(wanted).max(soft), hard).ok()?;
    Some(soft)
}

pub fn restore_open_files(soft: u64) {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // A soft limit that stays higher than the user's does no harm.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.min(hard), hard);
    }
}

pub fn set_nonblocking(fd: impl AsFd) -> io::Result<()> {
    Ok(fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
}

/// The name and home folder of the account that this process runs as.
pub fn account() -> Option<(String, PathBuf)> {
    User::from_uid(Uid::current()).ok().flatten().map(|user| (user.name, user.dir))
}

/// As `uname -sm` prints it.
pub fn platform() -> String {
    let name =
        |system: UtsName| format!("{} {}", system.sysname().display(), system.machine().display());
    uname().map(name).unwrap_or_default()
}

pub fn host_name() -> String {
    uname().map_or("unknown".into(), |system| system.nodename().display().to_string())
}

pub fn describe_exit(status: ExitStatus) -> String {
    match (status.code(), std::os::unix::process::ExitStatusExt::signal(&status)) {
        (Some(code), _) => format!("exited with code {code}"),
        (None, signal) => format!("was killed by signal {}", signal.unwrap_or(0)),
    }
}

/// Takes a variable out of this process's environment, and out of the copy that `/proc` shows
/// to its children. To be called before any thread is started.
#[expect(unsafe_code, reason = "the environment has no safe form of removal")]
pub fn take_variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let c_name = std::ffi::CString::new(name).ok()?;
    // SAFETY: no other thread exists yet. `getenv` points into the process's own writable
    // environment block, and `strlen` bounds the write to that one value.
    unsafe {
        let stored = nix::libc::getenv(c_name.as_ptr());
        if !stored.is_null() {
            stored.write_bytes(0, nix::libc::strlen(stored));
        }
        std::env::remove_var(name);
    }
    Some(value)
}
