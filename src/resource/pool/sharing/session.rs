//! The exporter's side of one importer's connection. Its thread holds no lock while it waits for
//! the importer, so one that stalls holds up nobody else.

use super::exporter::{Exporter, RETRY_PAUSE};
use super::handle::Claim;
use super::message::{Numbered, Reply, Request};
use super::source::Grant;
use crate::driver::descriptor::Descriptor;
use crate::driver::socket::Socket;
use crate::driver::{life, process};
use crate::error::{Error, Result};
use crate::order::Opening;
use crate::resource::pool::neighbour::wait_briefly;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

/// A dying process can lose its sockets while its kernels still run, so its blocks stay open until
/// it is seen to end, but no longer than this: one that has called `exec` lives on.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// The connections whose sessions have not ended.
static CONNECTIONS: Mutex<Vec<Weak<Socket>>> = Mutex::new(Vec::new());

type Answer = (Reply, Vec<Descriptor>);

struct Session {
    openings: HashMap<u64, (Opening, Grant)>,
    /// Dropped after the openings, for [`notice_deaths`].
    socket: Arc<Socket>,
}

/// Serves a new connection, unless it is another user's.
pub fn start(socket: Socket) {
    let Some(peer) = socket.peer().ok().filter(|peer| peer.is_same_user) else { return };
    let mut session = Session { openings: HashMap::new(), socket: Arc::new(socket) };
    let mut connections = CONNECTIONS.lock();
    connections.retain(|connection| connection.strong_count() > 0);
    connections.push(Arc::downgrade(&session.socket));
    drop(connections);
    // Without a thread the connection closes, which the importer reports.
    let _ = thread::Builder::new().name("weir-importer".into()).spawn(move || {
        session.serve();
        if !session.openings.is_empty() {
            process::wait_for_end(peer.process, TIME_TO_DIE);
        }
    });
}

/// Gives the sessions of importers that have gone a moment to close their blocks. A caller that
/// has seen such a process end then finds them closed.
pub fn notice_deaths() {
    let mut gone = CONNECTIONS.lock().clone();
    gone.retain(|connection| connection.upgrade().is_some_and(|socket| socket.has_hung_up()));
    wait_briefly(|| gone.iter().all(|connection| connection.strong_count() == 0));
}

impl Session {
    /// Only the importer ends a session, since it may have blocks mapped.
    fn serve(&mut self) {
        loop {
            match self.socket.receive(None) {
                Ok(message) => Numbered::decode(&message.bytes).map_or((), |it| self.reply(it)),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return,
                Err(_) => thread::sleep(RETRY_PAUSE),
            }
        }
    }

    fn reply(&mut self, Numbered { number, body }: Numbered<Request>) {
        let answer = life::in_background(|| {
            catch_unwind(AssertUnwindSafe(|| self.answer(number, body)))
                .unwrap_or_else(|_| Err(Error::Internal("a panic".into())))
        });
        let send = |(body, descriptors): Answer| {
            self.socket.send(&Numbered { number, body }.encode(), &descriptors, None)
        };
        let sent = answer.unwrap_or_else(|| Err(life::ended())).and_then(|answer| {
            send(answer).map_err(|error| Error::Io(format!("cannot send pages: {error}")))
        });
        if let Err(error) = sent {
            let refusal = Reply::Refused { status: error.status(), message: error.to_string() };
            // The importer does not wait for ever.
            let _ = send((refusal, Vec::new()));
        }
    }

    fn answer(&mut self, number: u64, request: Request) -> Result<Answer> {
        match request {
            Request::Open(claim) => Ok((self.open(number, claim)?, Vec::new())),
            Request::Pages { opening, after } => {
                let closed = || Error::InvalidArgument("the block is not open".into());
                let (_, grant) = self.openings.get(&opening).ok_or_else(closed)?;
                let (sizes, descriptors) = grant.export(after)?.into_iter().unzip();
                Ok((Reply::Pages(sizes), descriptors))
            }
            Request::Close { opening } => {
                self.openings.remove(&opening);
                Ok((Reply::Closed, Vec::new()))
            }
        }
    }

    fn open(&mut self, number: u64, Claim { token, offset, bytes }: Claim) -> Result<Reply> {
        let freed = || Error::InvalidState("the shared block has been freed".into());
        let offer = Exporter::get().and_then(|exporter| exporter.find(&token)).ok_or_else(freed)?;
        if bytes == 0 || bytes > offer.block.len().saturating_sub(offset) {
            return Err(Error::InvalidArgument("the handle reaches beyond its block".into()));
        }
        let (opening, start) = (offer.lease.open().ok_or_else(freed)?, offer.block.start + offset);
        let (grant, memory, offset) = offer.source.grant(&(start..start + bytes))?;
        // Until the grant a pause could come, and it does not keep a freed block.
        if offer.lease.has_ended() {
            return Err(freed());
        }
        self.openings.insert(number, (opening, grant));
        Ok(Reply::Opened { memory, offset })
    }
}
