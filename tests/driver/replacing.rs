//! Replacing the page under an address, as a pause and a resume do.

use crate::raw::{PAGE, unmap};
use weir_kit::*;

/// Reserved addresses for one page of device 0.
struct Site(usize);

impl Site {
    fn new() -> Self {
        let mut address = 0usize;
        cu_ok!(cuMemAddressReserve(&raw mut address, PAGE, 0usize, 0usize, 0u64));
        Self(address)
    }

    fn map(&self, page: u64) {
        cu_ok!(cuMemMap(self.0, PAGE, 0usize, page, 0u64));
    }

    fn grant_access(&self) {
        cu_ok!(cuMemSetAccess(self.0, PAGE, [1u32, 0, 3].as_ptr(), 1usize));
    }

    fn map_new(&self) -> u64 {
        let mut page = 0u64;
        cu_ok!(cuMemCreate(&raw mut page, PAGE, [1u32, 0, 1, 0, 0, 0, 0, 0].as_ptr(), 0u64));
        self.map(page);
        self.grant_access();
        page
    }

    fn release(&self, page: u64) {
        unmap(self.0);
        cu_ok!(cuMemRelease(page));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        cu!(cuMemAddressFree(self.0, PAGE));
    }
}

#[test]
fn an_unmapped_page_keeps_its_contents_until_it_is_released() {
    let _gpu = gpu();
    let (site, stream) = (Site::new(), Stream::new());
    let page = site.map_new();
    stream.fill(site.0, PAGE, 1);
    stream.synchronize();
    unmap(site.0);
    site.map(page);
    site.grant_access();
    stream.check(site.0, PAGE, 1);
    stream.synchronize();
    site.release(page);
}

#[test]
fn a_graph_uses_whichever_page_is_at_its_addresses() {
    let _gpu = gpu();
    let (site, stream) = (Site::new(), Stream::new());
    let (old, capture) = (site.map_new(), stream.capture(CaptureMode::Global));
    stream.fill(site.0, KIB, 1);
    stream.copy(site.0 + KIB, site.0, KIB);
    stream.memset(site.0, 9, 4);
    let graph = capture.end();
    graph.launch(&stream);
    stream.synchronize();
    site.release(old);
    let new = site.map_new();
    stream.fill(site.0, PAGE, 2);
    graph.launch(&stream);
    stream.check(site.0 + KIB, KIB, 1);
    assert_eq!(stream.read(site.0, 4), [9; 4]);
    site.release(new);
}

#[test]
fn a_graph_faults_on_a_page_that_is_unmapped_or_has_lost_its_access() {
    let Some((gpu, _)) = simulator() else { return };
    let (site, stream) = (Site::new(), Stream::new());
    let (page, capture) = (site.map_new(), stream.capture(CaptureMode::Global));
    stream.fill(site.0, KIB, 1);
    let graph = capture.end();
    let faults = || {
        let fault = gpu.fault_of(|| {
            graph.launch(&stream);
            stream.synchronize();
        });
        fault.is_some_and(|fault| fault.contains("illegal address"))
    };
    unmap(site.0);
    assert!(faults());
    site.map(page);
    assert!(faults());
    site.grant_access();
    assert!(!faults());
    site.release(page);
}
