//! The importer's side of a connection. All its blocks from one exporter share one, so that open
//! blocks cost neither process a descriptor.

use super::handle::Name;
use super::message::{Numbered, Reply, Request};
use crate::driver::descriptor::Descriptor;
use crate::driver::socket::Socket;
use crate::error::{Error, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long an exporter may take over one reply.
const PATIENCE: Duration = Duration::from_secs(5);
/// The reply to a close only tells that the exporter has heard.
const PATIENCE_AT_CLOSE: Duration = Duration::from_millis(500);

static LINKS: Mutex<BTreeMap<Name, Weak<Mutex<Link>>>> = Mutex::new(BTreeMap::new());

pub struct Link {
    exporter: Name,
    socket: Socket,
    requests: u64,
}

fn failure(exporter: Name, error: &io::Error) -> Error {
    let exporter = format!("the exporting process ({})", exporter.process);
    match error.kind() {
        ErrorKind::ConnectionRefused => Error::InvalidState(format!(
            "{exporter} has ended, or is on another machine or in another network namespace"
        )),
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            Error::InvalidState(format!("{exporter} has ended, or has dropped the connection"))
        }
        ErrorKind::TimedOut | ErrorKind::WouldBlock => Error::Io(format!(
            "{exporter} does not answer: it may be stopped, or out of file descriptors"
        )),
        _ => Error::Io(format!("cannot reach {exporter}: {error}")),
    }
}

impl Link {
    /// The connection closes with its last owner.
    pub fn to(exporter: Name) -> Result<Arc<Mutex<Self>>> {
        let mut links = LINKS.lock();
        links.retain(|_, link| link.strong_count() > 0);
        if let Some(link) = links.get(&exporter).and_then(Weak::upgrade) {
            return Ok(link);
        }
        let failed = |error| failure(exporter, &error);
        let socket = Socket::connect(&exporter.socket()).map_err(failed)?;
        // Anyone can take a dead exporter's name, and must not be given the token or believed.
        if !socket.peer().map_err(failed)?.is_same_user {
            return Err(Error::InvalidState(format!(
                "the exporting process ({}) belongs to another user",
                exporter.process
            )));
        }
        let link = Arc::new(Mutex::new(Self { exporter, socket, requests: 0 }));
        links.insert(exporter, Arc::downgrade(&link));
        Ok(link)
    }

    /// Sends a request, and gives its number.
    pub fn ask(&mut self, request: Request) -> Result<u64> {
        self.requests += 1;
        let message = Numbered { number: self.requests, body: request }.encode();
        let sent = self.socket.send(&message, &[], Some(Instant::now() + PATIENCE));
        sent.map(|()| self.requests).map_err(|error| failure(self.exporter, &error))
    }

    /// The reply to the latest request.
    pub fn reply(&self) -> Result<(Reply, Vec<Descriptor>)> {
        self.reply_within(PATIENCE)
    }

    fn reply_within(&self, patience: Duration) -> Result<(Reply, Vec<Descriptor>)> {
        let until = Some(Instant::now() + patience);
        loop {
            let message =
                self.socket.receive(until).map_err(|error| failure(self.exporter, &error))?;
            match Numbered::decode(&message.bytes).ok_or_else(unexpected_reply)? {
                Numbered { number, .. } if number != self.requests => {}
                // The exporter's status is passed on as it is, like a callback's.
                Numbered { body: Reply::Refused { status, message }, .. } => {
                    let process = self.exporter.process;
                    let message = format!("in the exporting process ({process}): {message}");
                    return Err(Error::Callback { status, message });
                }
                Numbered { body, .. } => return Ok((body, message.descriptors)),
            }
        }
    }

    /// If the exporter cannot be told, it keeps the block until the connection ends.
    pub fn close(&mut self, opening: u64) {
        let _ =
            self.ask(Request::Close { opening }).and_then(|_| self.reply_within(PATIENCE_AT_CLOSE));
    }
}

pub fn unexpected_reply() -> Error {
    Error::Internal("the exporting process gave an unexpected reply".into())
}
