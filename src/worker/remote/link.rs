//! The launcher's process. Each stream has a thread, so that a stalled node blocks nothing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::agent::route::Route;
use crate::domain::mask::Masker;
use crate::store::jsonl;
use crate::sys::drain::Drain;
use crate::sys::process;
use crate::sys::tree::{Pipes, ProcessTree};
use crate::worker::file_chunk;
use crate::worker::masked_output::MaskedOutput;
use crate::worker::protocol::ToWorker;

const MAX_STDERR_BYTES: usize = 2000;
/// Far above the longest message, which is a result.
const MAX_LINE_BYTES: u64 = 64 << 20;
/// For the launcher to give its allocation back. A killed one would leave it to time out.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Outgoing {
    Text(String),
    Binary,
    Message(ToWorker),
    File {
        path: PathBuf,
        name: PathBuf,
    },
    /// From here on, a heartbeat is sent after each silence of this length.
    Heartbeat(Duration),
}

pub enum Incoming {
    Line(Vec<u8>),
    /// Holds the error if the fault is on this machine.
    Closed(Option<io::Error>),
}

pub struct Link {
    launcher: ProcessTree,
    outbox: Option<mpsc::Sender<Outgoing>>,
    masker: &'static Masker,
    stderr: Drain<MaskedOutput<'static>>,
}

impl Link {
    pub fn open(
        route: &Route,
        masker: &'static Masker,
        deliver: impl Fn(Incoming) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let mut command = Command::new(&route.program);
        command.args(&route.args).envs(&route.env).current_dir(&route.cwd).process_group(0);
        process::die_with_caller(&mut command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (launcher, pipes) = ProcessTree::spawn(command, None)?;
        let Pipes { stdin: Some(stdin), stdout: Some(stdout), stderr: Some(stderr) } = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let (outbox, queue) = mpsc::channel();
        let deliver_fault = deliver.clone();
        std::thread::Builder::new().spawn(move || match write_all(stdin, &queue) {
            // The reader is about to see that too, after whatever the node still had to say.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                deliver_fault(Incoming::Closed(Some(error)))
            }
            _ => {}
        })?;
        std::thread::Builder::new().spawn(move || {
            let mut stdout = BufReader::new(stdout);
            let mut line = Vec::new();
            while let Ok(1..) = (&mut stdout).take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                deliver(Incoming::Line(std::mem::take(&mut line)));
            }
            deliver(Incoming::Closed(None));
        })?;
        let stderr = Drain::start(stderr, MaskedOutput::new(masker, MAX_STDERR_BYTES))?;
        Ok(Self { launcher, outbox: Some(outbox), masker, stderr })
    }

    pub fn send(&self, outgoing: Outgoing) {
        if let Some(outbox) = &self.outbox {
            // A writer that has stopped is reported through `deliver`.
            let _ = outbox.send(outgoing);
        }
    }

    /// Keeps stray output for the report of a failure. Some launchers merge the two streams.
    pub fn keep_stray_line(&self, line: &[u8]) {
        self.stderr.so_far().push(line);
    }

    /// The remote worker sees the end of its input.
    pub fn hang_up(&mut self) {
        self.outbox = None;
    }

    /// Ends the launcher once `timeout` is over, and says how it ended and what it said.
    pub fn close(mut self, timeout: Duration) -> (String, String) {
        self.hang_up();
        let status = self.launcher.wait(timeout).or_else(|| {
            self.launcher.terminate_root();
            self.launcher.wait(RELEASE_TIMEOUT)
        });
        self.launcher.sweep();
        let mut kept = self.stderr.at_end(Duration::from_secs(1));
        let said = std::mem::replace(&mut *kept, MaskedOutput::new(self.masker, 0)).finish().text;
        (status.map_or("was ended".into(), process::describe_exit), said.trim().to_owned())
    }
}

fn write_all(mut stdin: File, queue: &mpsc::Receiver<Outgoing>) -> io::Result<()> {
    let mut heartbeat = Duration::MAX;
    loop {
        let mut say = |message: ToWorker| stdin.write_all(&jsonl::encode(&message)?);
        match queue.recv_timeout(heartbeat) {
            Ok(Outgoing::Message(message)) => say(message)?,
            Ok(Outgoing::File { path, name }) => {
                file_chunk::send(&path, &name, |chunk| say(ToWorker::FileChunk(chunk)))?
            }
            Ok(Outgoing::Text(text)) => stdin.write_all(text.as_bytes())?,
            Ok(Outgoing::Binary) => {
                io::copy(&mut File::open(process::own_executable()?)?, &mut stdin).map(drop)?
            }
            Ok(Outgoing::Heartbeat(every)) => heartbeat = every,
            Err(RecvTimeoutError::Timeout) => say(ToWorker::Alive)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
