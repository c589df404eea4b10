//! Unix sockets that carry whole messages and descriptors. Their names are abstract, so they leave
//! no file behind and end with their process.

use super::descriptor::{Descriptor, checked};
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::time::Instant;

/// Those in transit count against the sender's limit on descriptors, for all the user's processes.
pub const MOST_DESCRIPTORS: usize = 16;
const LONGEST_MESSAGE: usize = 4096;
const FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

/// A control message with room for the most descriptors.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptors: [RawFd; MOST_DESCRIPTORS],
}

fn unconnected() -> io::Result<Descriptor> {
    Descriptor::new(|| {
        // SAFETY: the call takes no pointers.
        checked(unsafe { libc::socket(libc::AF_UNIX, libc::SOCK_SEQPACKET | FLAGS, 0) })
    })
}

fn address(name: &str) -> (libc::sockaddr_un, libc::socklen_t) {
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
    let path = &mut address.sun_path[1..=name.len()];
    path.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
    (address, (size_of::<libc::sa_family_t>() + 1 + name.len()) as _)
}

/// Repeats a call that does not block until it has something to do.
fn when_ready<T>(
    socket: &Descriptor,
    events: i16,
    until: Option<Instant>,
    mut call: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
        if !socket.wait(events, until)? {
            return Err(ErrorKind::TimedOut.into());
        }
    }
}

pub struct Listener(Descriptor);

impl Listener {
    pub fn bind(name: &str) -> io::Result<Self> {
        let (socket, (address, length)) = (unconnected()?, address(name));
        // SAFETY: the address is a local of this length.
        unsafe {
            checked(libc::bind(socket.raw(), (&raw const address).cast(), length))?;
            checked(libc::listen(socket.raw(), libc::SOMAXCONN))?;
        }
        Ok(Self(socket))
    }

    pub fn accept(&self) -> io::Result<Socket> {
        use std::ptr::null_mut;
        // SAFETY: no address is asked for.
        let accept =
            || checked(unsafe { libc::accept4(self.0.raw(), null_mut(), null_mut(), FLAGS) });
        when_ready(&self.0, libc::POLLIN, None, || Descriptor::new(accept)).map(Socket)
    }
}

/// The process at the other end, as the kernel vouches for it.
#[derive(Clone, Copy)]
pub struct Peer {
    /// 0 if it is in a namespace that this process cannot see.
    pub process: i32,
    pub is_same_user: bool,
}

pub struct Message {
    pub bytes: Vec<u8>,
    /// Fewer than were sent, if this process has reached its limit.
    pub descriptors: Vec<Descriptor>,
}

pub struct Socket(Descriptor);

impl Socket {
    /// It does not wait: a listener whose queue is full gives `WouldBlock`.
    pub fn connect(name: &str) -> io::Result<Self> {
        let (socket, (address, length)) = (unconnected()?, address(name));
        // SAFETY: the address is a local of this length.
        checked(unsafe { libc::connect(socket.raw(), (&raw const address).cast(), length) })?;
        Ok(Self(socket))
    }

    pub fn peer(&self) -> io::Result<Peer> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (place, mut length) = ((&raw mut peer).cast(), size_of_val(&peer) as _);
        // SAFETY: the result goes to a local of this length.
        let user = unsafe {
            let (level, name) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
            checked(libc::getsockopt(self.0.raw(), level, name, place, &mut length))?;
            libc::geteuid()
        };
        Ok(Peer { process: peer.pid, is_same_user: peer.uid == user })
    }

    /// Whether the other end has been closed.
    pub fn has_hung_up(&self) -> bool {
        self.0.wait(libc::POLLRDHUP, Some(Instant::now())).unwrap_or(false)
    }

    pub fn send(
        &self,
        bytes: &[u8],
        descriptors: &[Descriptor],
        until: Option<Instant>,
    ) -> io::Result<()> {
        let mut part = libc::iovec { iov_base: bytes.as_ptr() as _, iov_len: bytes.len() };
        // SAFETY: zeroes are valid for both.
        let (mut rights, mut header): (Rights, libc::msghdr) = unsafe { std::mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (&mut part, 1);
        if !descriptors.is_empty() {
            let places = rights.descriptors[..descriptors.len()].iter_mut();
            places.zip(descriptors).for_each(|(place, sent)| *place = sent.raw());
            let length = size_of::<libc::cmsghdr>() + descriptors.len() * size_of::<RawFd>();
            rights.header.cmsg_len = length as _;
            (rights.header.cmsg_level, rights.header.cmsg_type) =
                (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            (header.msg_control, header.msg_controllen) = ((&raw mut rights).cast(), length as _);
        }
        // SAFETY: the header points at the caller's bytes and at locals, with their lengths.
        let send = || checked(unsafe { libc::sendmsg(self.0.raw(), &header, libc::MSG_NOSIGNAL) });
        when_ready(&self.0, libc::POLLOUT, until, send).map(drop)
    }

    /// The end of the connection is `ConnectionReset`.
    pub fn receive(&self, until: Option<Instant>) -> io::Result<Message> {
        let mut bytes = vec![0; LONGEST_MESSAGE];
        let mut receive = || {
            let mut part =
                libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
            // SAFETY: zeroes are valid for both.
            let (mut rights, mut header): (Rights, libc::msghdr) = unsafe { std::mem::zeroed() };
            (header.msg_iov, header.msg_iovlen) = (&mut part, 1);
            header.msg_control = (&raw mut rights).cast();
            header.msg_controllen = size_of::<Rights>() as _;
            // SAFETY: the header points at locals, with their lengths.
            let length =
                unsafe { libc::recvmsg(self.0.raw(), &mut header, libc::MSG_CMSG_CLOEXEC) };
            bytes.truncate(checked(length)?.unsigned_abs());
            // No other kind of control message is enabled on the socket.
            let filled = rights.header.cmsg_len.saturating_sub(size_of::<libc::cmsghdr>());
            Ok(rights.descriptors[..filled / size_of::<RawFd>()].to_vec())
        };
        let descriptors =
            when_ready(&self.0, libc::POLLIN, until, || Descriptor::several(&mut receive))?;
        if bytes.is_empty() {
            return Err(ErrorKind::ConnectionReset.into());
        }
        Ok(Message { bytes, descriptors })
    }
}
