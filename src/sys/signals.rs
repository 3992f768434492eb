//! Signals as things to wait for: descriptors for the worker, a future for the server.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use tokio::signal::unix::{SignalKind, signal};

/// Readable once one of its signals has arrived.
pub struct SignalPipe(UnixStream);

impl SignalPipe {
    pub fn child_exits() -> io::Result<Self> {
        Self::new(&[SIGCHLD])
    }

    pub fn stop_requests() -> io::Result<Self> {
        Self::new(&[SIGTERM, SIGINT, SIGHUP])
    }

    fn new(signals: &[i32]) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        for signal in signals {
            signal_hook::low_level::pipe::register(*signal, writer.try_clone()?)?;
        }
        Ok(Self(reader))
    }

    pub fn clear(&self) {
        // This fails only if the pipe is already empty.
        let _ = (&self.0).read(&mut [0; 256]);
    }
}

impl AsFd for SignalPipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Resolves on SIGTERM, SIGINT or SIGHUP. The handlers are in place when this returns.
pub fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}
