//! The relay's listener, on a thread that holds the worker's only async runtime.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use super::forward::{CLIENT_TIMEOUT, Forwarder};

/// Accepting fails again at once for as long as file descriptors are short.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Dropping it closes the port and every connection.
pub struct Server(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Server {
    pub fn start(listener: std::net::TcpListener, forwarder: Forwarder) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        runtime.spawn(accept(listener, Arc::new(forwarder)));
        let (stop, stopped) = oneshot::channel();
        let span = tracing::Span::current();
        let thread = std::thread::Builder::new().spawn(move || {
            let _in_job = span.enter();
            // Nothing is ever sent: the signal is the error that dropping `stop` causes.
            let _ = runtime.block_on(stopped);
            // A name lookup cannot be interrupted, and must not hold up the attempt's end.
            runtime.shutdown_background();
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A panic on that thread has already been printed.
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, forwarder: Arc<Forwarder>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(serve(client, forwarder.clone()))),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn serve(client: TcpStream, forwarder: Arc<Forwarder>) {
    // If this fails, the response is only slower.
    let _ = client.set_nodelay(true);
    let service = service_fn(|request| {
        let forwarder = forwarder.clone();
        async move { Ok::<_, Infallible>(forwarder.answer(request).await) }
    });
    // A broken connection is the CLI's to report or to try again.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(CLIENT_TIMEOUT)
        .keep_alive(false)
        // A request is paid for even if its client leaves, so the response is still awaited.
        .half_close(true)
        .serve_connection(TokioIo::new(client), service)
        .await;
}
