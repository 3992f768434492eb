//! Starting a process that outlives this one, and passing it messages and open files.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

use super::process;

/// Runs a program that starts another and exits, without adopting the second. Some hosts end every
/// descendant of their servers.
pub fn run_without_adopting(mut command: Command) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if process::is_subreaper() {
        nix::sys::prctl::set_child_subreaper(false)?;
    }
    let ran = command.status();
    process::adopt_orphans();
    ran.map(drop)
}

pub fn send(mut socket: &UnixStream, message: &impl serde::Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    socket.write_all(&(json.len() as u64).to_le_bytes())?;
    socket.write_all(&json)
}

/// Reads one message's JSON and no further, since a file that came with a later byte would be lost.
pub fn receive(mut socket: &UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    socket.read_exact(&mut length)?;
    let mut json = Vec::new();
    socket.take(u64::from_le_bytes(length)).read_to_end(&mut json)?;
    Ok(json)
}

pub fn send_file(socket: &UnixStream, file: &OwnedFd) -> io::Result<()> {
    let files = [file.as_raw_fd()];
    let byte = [IoSlice::new(&[0])];
    let rights = [ControlMessage::ScmRights(&files)];
    Ok(sendmsg::<()>(socket.as_raw_fd(), &byte, &rights, MsgFlags::empty(), None).map(drop)?)
}

/// To be called while no other thread can start a child, which would inherit the file.
#[expect(unsafe_code, reason = "a received descriptor is only a number")]
pub fn receive_file(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut byte = [0];
    let mut space = nix::cmsg_space!(RawFd);
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message =
        recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::empty())?;
    let number = message.cmsgs()?.find_map(|part| match part {
        ControlMessageOwned::ScmRights(numbers) => numbers.first().copied(),
        _ => None,
    });
    // SAFETY: the kernel has just opened it for this process, and nothing else knows its number.
    let file = unsafe { OwnedFd::from_raw_fd(number.ok_or(io::ErrorKind::UnexpectedEof)?) };
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(file)
}
