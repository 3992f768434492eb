//! Reading a pipe on a thread of its own, for a reader that cannot wait for the pipe's end.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

pub struct Drain<W> {
    sink: Arc<Mutex<W>>,
    /// Disconnects at the end of the stream.
    reading: mpsc::Receiver<()>,
}

impl<W: Write + Send + 'static> Drain<W> {
    pub fn start(mut stream: impl Read + Send + 'static, sink: W) -> io::Result<Self> {
        let sink = Arc::new(Mutex::new(sink));
        let (is_reading, reading) = mpsc::channel();
        let shared = Arc::clone(&sink);
        std::thread::Builder::new().spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = stream.read(&mut buffer)
                && lock(&shared).write_all(&buffer[..count]).is_ok()
            {}
            drop(is_reading);
        })?;
        Ok(Self { sink, reading })
    }

    pub fn so_far(&self) -> MutexGuard<'_, W> {
        lock(&self.sink)
    }

    /// Returns the sink at the end of the stream, or once `timeout` is over.
    pub fn at_end(&self, timeout: Duration) -> MutexGuard<'_, W> {
        // Nothing is ever sent, and either error means that the wait is over.
        let _ = self.reading.recv_timeout(timeout);
        self.so_far()
    }
}

fn lock<W>(sink: &Mutex<W>) -> MutexGuard<'_, W> {
    sink.lock().unwrap_or_else(PoisonError::into_inner)
}
