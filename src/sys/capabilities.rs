//! Giving up the powers with which root could read another process's keys despite Landlock.

use std::io;

use nix::libc;

/// `CAP_SYS_RAWIO`, `CAP_SYS_PTRACE`, `CAP_SYS_ADMIN` and `CAP_PERFMON`.
const INSPECTING: [usize; 4] = [17, 19, 21, 38];
const VERSION_3: u32 = 0x2008_0522;

/// Binds the calling thread alone. With `no_new_privs`, no program that it starts gets them back.
#[expect(unsafe_code, reason = "nix has no wrapper for these calls")]
pub fn drop_inspecting() -> io::Result<()> {
    // The second field is a thread's id, where 0 is the caller.
    let mut header = [VERSION_3, 0];
    // Each row has the effective, permitted and inheritable bits of 32 capabilities.
    let mut sets = [[0_u32; 3]; 2];
    // SAFETY: Both arrays have the size and layout that version 3 of this call writes.
    if unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let before = sets;
    for capability in INSPECTING {
        for bits in &mut sets[capability / 32] {
            *bits &= !(1 << (capability % 32));
        }
    }
    if sets == before {
        return Ok(());
    }
    // SAFETY: The arrays are as above, and this call only reads `sets`.
    if unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
