//! A second process that does as a test tells it.

use super::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use weir_kit::{rerun, role};

type Plain = (usize, Vec<u8>);
type Answer = std::result::Result<Value, (Status, String)>;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Open(Plain),
    Close(usize),
    /// An address, a size and a pattern.
    Check(usize, usize, u32),
    Fill(usize, usize, u32),
    /// Queues seconds of writes, and does not wait.
    KeepFilling(usize, usize, u32),
    /// Makes a pool that a block of this size fills, and shares the block.
    Share(BackingCode, usize),
    /// Frees that block, and allocates it again.
    Reuse,
    LimitDescriptors(u64),
    BecomeUser(u32),
    /// Leaves a child that lives until the test ends.
    Fork,
}

fn plain(handle: &ShareHandle) -> Plain {
    (handle.bytes, handle.opaque.into())
}

fn handle((bytes, opaque): Plain) -> ShareHandle {
    ShareHandle { bytes, opaque: opaque.try_into().unwrap(), ..BLANK }
}

pub struct Peer {
    child: Child,
    line: BufReader<UnixStream>,
}

impl Peer {
    pub fn new() -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut command = rerun("peer");
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
        Self { child, line: BufReader::new(ours) }
    }

    pub fn try_to<T: DeserializeOwned>(&mut self, order: Order) -> Outcome<T> {
        writeln!(self.line.get_ref(), "{}", json!(order)).unwrap();
        let mut line = String::new();
        self.line.read_line(&mut line).unwrap();
        let answer: Answer = serde_json::from_str(&line).expect("the peer has ended");
        let value = answer.map_err(|(status, message)| Failure { status, message })?;
        Ok(serde_json::from_value(value).unwrap())
    }

    #[track_caller]
    pub fn tell(&mut self, order: Order) {
        self.try_to(order).unwrap()
    }

    pub fn open(&mut self, handle: &ShareHandle) -> Outcome<usize> {
        self.try_to(Order::Open(plain(handle)))
    }

    pub fn share(&mut self, backing: BackingCode, bytes: usize) -> ShareHandle {
        handle(self.try_to(Order::Share(backing, bytes)).unwrap())
    }

    #[track_caller]
    pub fn check(&mut self, address: usize, bytes: usize, seed: u32) {
        let wrong_words: u32 = self.try_to(Order::Check(address, bytes, seed)).unwrap();
        assert_eq!(wrong_words, 0);
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn stop(&self) {
        let process = self.child.id().cast_signed();
        assert_eq!(unsafe { libc::kill(process, libc::SIGSTOP) }, 0);
        assert_eq!(unsafe { libc::waitpid(process, &mut 0, libc::WUNTRACED) }, process);
    }

    pub fn resume(&self) {
        assert_eq!(unsafe { libc::kill(self.child.id().cast_signed(), libc::SIGCONT) }, 0);
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.line.get_ref().shutdown(std::net::Shutdown::Both);
        if std::thread::panicking() {
            _ = self.child.kill();
        } else if self.child.try_wait().unwrap().is_none() {
            assert!(self.child.wait().unwrap().success(), "the peer failed");
        }
    }
}

/// In a peer's process, carries out orders until there are no more. Says whether this is one.
pub fn obey(gpu: &Gpu) -> bool {
    if role().as_deref() != Some("peer") {
        return false;
    }
    let (line, stream, mut own) = (unsafe { UnixStream::from_raw_fd(0) }, Stream::new(), None);
    for order in BufReader::new(&line).lines() {
        let outcome =
            carry_out(serde_json::from_str(&order.unwrap()).unwrap(), gpu, &stream, &mut own);
        let answer: Answer = outcome.map_err(|failure| (failure.status, failure.message));
        writeln!(&line, "{}", json!(answer)).unwrap();
    }
    own.into_iter().for_each(|(pool, block)| pool.free_sync(block));
    true
}

fn carry_out(
    order: Order,
    gpu: &Gpu,
    stream: &Stream,
    own: &mut Option<(Resource, Block)>,
) -> Outcome<Value> {
    match order {
        Order::Open(plain) => return open(&handle(plain)).map(Value::from),
        Order::Close(address) => close(address)?,
        Order::Check(address, bytes, seed) => {
            stream.check(address, bytes, seed);
            return Ok(gpu.wrong_words().into());
        }
        Order::Fill(address, bytes, seed) => stream.slow_fill(address, bytes, seed, SLOW),
        Order::KeepFilling(address, bytes, seed) => {
            (0..200).for_each(|_| stream.slow_fill(address, bytes, seed, SLOW / 2));
        }
        Order::Share(backing, bytes) => {
            let pool = pool!(backing: backing, max_size: bytes);
            let (block, handle) = shared_block(*pool, bytes);
            *own = Some((pool, block));
            return Ok(json!(plain(&handle)));
        }
        Order::Reuse => {
            let (pool, block) = own.take().unwrap();
            pool.free_sync(block);
            pool.free_sync(pool.try_allocate_sync(block.bytes, 0)?);
        }
        Order::LimitDescriptors(most) => _ = limit_descriptors(most),
        Order::BecomeUser(user) => assert_eq!(unsafe { libc::seteuid(user) }, 0),
        Order::Fork => unsafe {
            // The child has Weir's descriptors until it first runs.
            let (mut started, starting) = std::io::pipe().unwrap();
            let is_child = libc::fork() == 0;
            drop(starting);
            if is_child {
                libc::poll(&mut libc::pollfd { fd: 0, events: 0, revents: 0 }, 1, 60_000);
                libc::_exit(0);
            }
            std::io::copy(&mut started, &mut std::io::sink()).unwrap();
        },
    }
    Ok(Value::Null)
}
