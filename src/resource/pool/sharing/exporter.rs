//! The blocks that this process has shared, and the thread that accepts its importers.

use super::handle::Name;
use super::session;
use super::source::Source;
use crate::driver::process;
use crate::driver::socket::Listener;
use crate::error::{Error, Result};
use crate::order::{Lease, Token};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// After a failure of the system that may pass, such as a lack of descriptors.
pub const RETRY_PAUSE: Duration = Duration::from_millis(10);

static EXPORTER: OnceCell<Exporter> = OnceCell::new();

#[derive(Clone)]
pub struct Offer {
    pub lease: Arc<Lease>,
    pub block: Range<usize>,
    pub source: Source,
}

#[derive(Default)]
struct Offers {
    by_token: HashMap<Token, Offer>,
    /// Those of freed blocks are dropped when there are more than this.
    most: usize,
}

/// It lasts as long as the process.
pub struct Exporter {
    name: Name,
    offers: Mutex<Offers>,
}

impl Exporter {
    /// `None` until this process has shared a block.
    pub fn get() -> Option<&'static Self> {
        EXPORTER.get()
    }

    pub fn start() -> Result<&'static Self> {
        EXPORTER.get_or_try_init(|| {
            let failed = |error| Error::Io(format!("cannot listen for importers: {error}"));
            let name = Name { process: std::process::id(), random: process::random()? };
            let listener = Listener::bind(&name.socket()).map_err(failed)?;
            let builder = thread::Builder::new().name("weir-exporter".into());
            builder.spawn(move || listen(&listener)).map_err(failed)?;
            Ok(Self { name, offers: Mutex::default() })
        })
    }

    pub fn name(&self) -> Name {
        self.name
    }

    pub fn offer(&self, offer: Offer) {
        let mut offers = self.offers.lock();
        offers.by_token.insert(offer.lease.token(), offer);
        if offers.by_token.len() > offers.most {
            offers.by_token.retain(|_, offer| !offer.lease.has_ended() && offer.source.exists());
            let most = 2 * offers.by_token.len();
            offers.by_token.shrink_to(most);
            offers.most = most;
        }
    }

    pub fn find(&self, token: &Token) -> Option<Offer> {
        self.offers.lock().by_token.get(token).cloned()
    }
}

fn listen(listener: &Listener) {
    loop {
        match listener.accept() {
            Ok(socket) => session::start(socket),
            Err(_) => thread::sleep(RETRY_PAUSE),
        }
    }
}
