//! Memory straight from the driver.

use weir_kit::{MIB, cu, cu_ok};

pub const PAGE: usize = 2 * MIB;

pub struct Allocation(pub usize);

impl Allocation {
    pub fn new(bytes: usize) -> Self {
        let mut address = 0usize;
        cu_ok!(cuMemAlloc_v2(&raw mut address, bytes));
        Self(address)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        cu!(cuMemFree_v2(self.0));
    }
}

/// One physical page at two addresses. The test unmaps both.
pub struct Aliased {
    pub old: usize,
    pub new: usize,
}

impl Aliased {
    pub fn new() -> Self {
        // Pinned memory of device 0, and read and write access for it.
        let (properties, access) = ([1u32, 0, 1, 0, 0, 0, 0, 0], [1u32, 0, 3]);
        let (mut old, mut page) = (0usize, 0u64);
        cu_ok!(cuMemAddressReserve(&raw mut old, 2 * PAGE, 0usize, 0usize, 0u64));
        cu_ok!(cuMemCreate(&raw mut page, PAGE, properties.as_ptr(), 0u64));
        for address in [old, old + PAGE] {
            cu_ok!(cuMemMap(address, PAGE, 0usize, page, 0u64));
        }
        cu_ok!(cuMemSetAccess(old, 2 * PAGE, access.as_ptr(), 1usize));
        cu_ok!(cuMemRelease(page));
        Self { old, new: old + PAGE }
    }
}

impl Drop for Aliased {
    fn drop(&mut self) {
        cu!(cuMemAddressFree(self.old, 2 * PAGE));
    }
}

pub fn unmap(address: usize) {
    cu_ok!(cuMemUnmap(address, PAGE));
}
