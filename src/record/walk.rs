//! Walks the calling thread's stack by the modules' unwind tables, so no frame pointer is needed.
#![allow(unsafe_code)]

use super::modules::{Bytes, Loaded};
use framehop::{
    CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder, UnwinderNative,
};
use std::ops::Range;

/// A deeper stack loses its outermost calls.
const MOST_FRAMES: usize = 512;
/// A cache has one place for each remainder of an address by this. Two calls of a stack that
/// share a place would have their tables read at every walk, so there are many caches.
const CACHE_PLACES: u64 = 509;
const CACHES: usize = 61;

pub struct Walker {
    unwinder: UnwinderNative<Bytes, MayAllocateDuringUnwind>,
    caches: [Option<CacheNative<MayAllocateDuringUnwind>>; CACHES],
    #[cfg(target_arch = "x86_64")]
    realigned: super::realigned::Realigned,
}

/// Where a walk begins. It is valid until the function that took it returns.
pub struct Start {
    address: u64,
    registers: UnwindRegsNative,
    thread: ThreadStack,
}

impl Start {
    #[inline(always)]
    pub fn here() -> Self {
        let (address, registers) = registers();
        Self { address, registers, thread: ThreadStack::current() }
    }
}

impl Walker {
    pub fn new(modules: &[Loaded]) -> Self {
        let mut unwinder = UnwinderNative::new();
        for Loaded { addresses, bias, tables, .. } in modules {
            let (name, addresses) = (String::new(), addresses.clone());
            unwinder.add_module(framehop::Module::new(name, addresses, *bias, tables.clone()));
        }
        Self {
            unwinder,
            caches: [const { None }; CACHES],
            #[cfg(target_arch = "x86_64")]
            realigned: Default::default(),
        }
    }

    /// Gives an address within each call that is in progress, innermost first.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn walk(&mut self, start: Start, modules: &[Loaded], calls: &mut Vec<u64>) {
        let Start { address, mut registers, thread } = start;
        let mut frame = FrameAddress::from_instruction_pointer(address);
        let mut memory = StackMemory::above(registers.sp(), thread);
        let mut read = |address| memory.read(address).ok_or(());
        calls.clear();
        while calls.len() < MOST_FRAMES {
            let cache = (frame.address() / CACHE_PLACES) as usize % CACHES;
            let cache = self.caches[cache].get_or_insert_with(CacheNative::new);
            #[cfg(target_arch = "x86_64")]
            let base = registers.bp();
            let caller = self.unwinder.unwind_frame(frame, &mut registers, cache, &mut read);
            let Some(caller) = caller.ok().flatten().and_then(FrameAddress::from_return_address)
            else {
                return;
            };
            #[cfg(target_arch = "x86_64")]
            if registers.sp() == base.wrapping_add(16)
                && let Some(slot) = self.realigned.slot(frame.address_for_lookup(), modules)
            {
                let Ok(stack) = read(base.wrapping_add_signed(slot)) else { return };
                registers.set_sp(stack);
            }
            calls.push(caller.address_for_lookup());
            frame = caller;
        }
    }
}

#[inline(always)]
fn registers() -> (u64, UnwindRegsNative) {
    let (here, stack, frame): (u64, u64, u64);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this only copies registers.
    unsafe {
        std::arch::asm!(
            "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
            out("rax") here, out("rcx") stack, out("rdx") frame,
            options(nomem, nostack, preserves_flags),
        );
        (here, UnwindRegsNative::new(here, stack, frame))
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this only copies registers.
    unsafe {
        let link: u64;
        std::arch::asm!(
            "adr x0, .", "mov x1, sp", "mov x2, x29", "mov x3, x30",
            out("x0") here, out("x1") stack, out("x2") frame, out("x3") link,
            options(nomem, nostack, preserves_flags),
        );
        let unsigned = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
        (here, UnwindRegsNative::new_with_ptr_auth_mask(unsigned, link, stack, frame))
    }
}

/// Code without unwind tables can send a walk to any address, so each read is checked.
struct StackMemory {
    readable: Range<u64>,
    /// On a fiber's or a coroutine's stack, whose bounds are unknown.
    is_foreign: bool,
}

impl StackMemory {
    fn above(now: u64, thread: ThreadStack) -> Self {
        let is_foreign = !(thread.bottom..thread.top).contains(&now);
        Self { readable: now..if is_foreign { now } else { thread.top }, is_foreign }
    }

    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        let is_known = self.readable.contains(&address) || self.is_foreign && self.probe(address);
        // SAFETY: the word is aligned and its page is readable. Its value is only ever a number.
        (is_known && address.is_multiple_of(8)).then(|| unsafe {
            std::ptr::with_exposed_provenance::<u64>(address as usize).read_volatile()
        })
    }

    /// Asks the kernel whether an address's page can be read.
    #[cold]
    fn probe(&mut self, address: u64) -> bool {
        const SMALLEST_PAGE: u64 = 4096;
        let (page, mut byte) = (address & !(SMALLEST_PAGE - 1), 0_u8);
        let into = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        let from = libc::iovec { iov_base: page as *mut _, iov_len: 1 };
        // SAFETY: the byte goes to a local, and the kernel checks the other address.
        let is_readable =
            unsafe { libc::process_vm_readv(libc::getpid(), &into, 1, &from, 1, 0) } == 1;
        if is_readable {
            self.readable = page..page + SMALLEST_PAGE;
        }
        is_readable
    }
}

#[derive(Clone, Copy)]
struct ThreadStack {
    bottom: u64,
    top: u64,
}

impl ThreadStack {
    fn current() -> Self {
        thread_local!(static KNOWN: ThreadStack = ThreadStack::find());
        KNOWN.with(|known| *known)
    }

    #[cold]
    fn find() -> Self {
        /// Under `ulimit -s unlimited` the first thread claims all down to the heap, which then
        /// grows into that range. The kernel keeps this much clear.
        const MOST_TRUSTED: usize = 128 << 20;
        let (mut bottom, mut bytes) = (std::ptr::null_mut(), 0);
        // SAFETY: all results go to locals, and the attributes are used only once they are filled.
        unsafe {
            let mut attributes = std::mem::zeroed();
            if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
                libc::pthread_attr_getstack(&attributes, &mut bottom, &mut bytes);
                libc::pthread_attr_destroy(&mut attributes);
            }
        }
        let top = bottom.addr() + bytes;
        Self { bottom: (top - bytes.min(MOST_TRUSTED)) as u64, top: top as u64 }
    }
}
