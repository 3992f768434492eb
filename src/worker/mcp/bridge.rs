//! What a CLI takes for an MCP server: its stdin and stdout, joined to the keeper's socket.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

pub fn serve() -> io::Result<()> {
    let mut args = std::env::args_os().skip(2);
    let (socket, name) = args.next().zip(args.next()).ok_or(io::ErrorKind::InvalidInput)?;
    let keeper = UnixStream::connect(socket)?;
    writeln!(&keeper, "{}", name.display())?;
    let requests = keeper.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        // However the requests end, the keeper is told that no more will come.
        let _ = pass(io::stdin(), &requests);
        requests.shutdown(Shutdown::Write)
    })?;
    pass(&keeper, io::stdout())
}

/// Not `io::copy`, whose `splice` holds a pipe's lock while it waits, and so stalls the other end.
fn pass(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = [0; 16 << 10];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
        to.flush()?;
    }
    Ok(())
}
