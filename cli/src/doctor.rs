//! `weir doctor`: what this machine supports, and what Weir does with it.

use std::io::{Write, stdout};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use weir::driver::{self, Attribute, Device, Event, host};
use weir::ffi;

use crate::gpu::{Kind, Pool, PoolOptions};

struct Page<W>(W);

impl<W: Write> Page<W> {
    fn heading(&mut self, text: &str) -> Result<()> {
        Ok(writeln!(self.0, "\n{text}")?)
    }

    /// A probe that fails is a finding, and the others still run.
    fn row(&mut self, label: &str, probe: impl FnOnce() -> Result<String>) -> Result<bool> {
        let finding = probe();
        let works = finding.is_ok();
        let text = finding.unwrap_or_else(|error| format!("unavailable: {error:#}"));
        writeln!(self.0, "  {label:<22}{text}")?;
        Ok(works)
    }
}

fn choose(condition: bool, yes: &str, no: &str) -> String {
    if condition { yes } else { no }.to_owned()
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

pub fn run() -> Result<()> {
    let mut page = Page(stdout().lock());
    writeln!(page.0, "Weir {}", env!("CARGO_PKG_VERSION"))?;
    describe_host(&mut page)?;
    if !describe_driver(&mut page)? {
        bail!("no GPU can be used here; only host resources work");
    }
    let mut usable = false;
    for ordinal in 0..Device::count()? {
        usable |= describe_device(&mut page, Device::new(ordinal)?)?;
    }
    if !usable {
        bail!("no device pool could be made");
    }
    Ok(())
}

/// From Linux 6.1 a pinned pool can ask for them whatever the setting, short of `deny`.
fn shared_memory_gets_huge_pages() -> Result<bool> {
    let modes = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/shmem_enabled")?;
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let release: Vec<u32> = kernel.split('.').map_while(|part| part.parse().ok()).collect();
    Ok(!modes.contains("[deny]") && (release >= vec![6, 1] || !modes.contains("[never]")))
}

fn describe_host(page: &mut Page<impl Write>) -> Result<()> {
    page.heading("Host")?;
    if let Some(bytes) = host::available_memory() {
        page.row("Memory", || Ok(format!("{} available", size(bytes))))?;
    }
    page.row("NUMA node", || Ok(format!("{}, for this thread", host::current_node())))?;
    page.row("Huge pages", || {
        Ok(choose(shared_memory_gets_huge_pages()?, "on", "off, so pinned pools grow more slowly"))
    })?;
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.to_str()
            && (name.starts_with("WEIR_") || name == "CUDA_VISIBLE_DEVICES")
        {
            page.row("Environment", || Ok(format!("{name}={value:?}")))?;
        }
    }
    Ok(())
}

fn describe_driver(page: &mut Page<impl Write>) -> Result<bool> {
    page.heading("Driver")?;
    let found = page.row("CUDA version", || {
        let version = driver::version()?;
        Ok(format!("{}.{}", version / 1000, version % 1000 / 10))
    })?;
    if found {
        page.row("Fences", || {
            let older = "one at every free, which is slower; CUDA 12.5 allows fewer";
            Ok(choose(Event::can_record_context(), "one for many frees", older))
        })?;
    }
    Ok(found)
}

/// Makes a resource, and allocates from it to show that it works.
fn try_out(kind: Kind, device: Device) -> Result<Pool> {
    let pool = Pool::of_kind(kind, device, PoolOptions::default())?;
    pool.free(ffi::Stream::NULL, pool.allocate(ffi::Stream::NULL, 1 << 20)?)?;
    Ok(pool)
}

fn describe_device(page: &mut Page<impl Write>, device: Device) -> Result<bool> {
    page.heading(&format!("Device {}: {}", device.ordinal(), device.name()?))?;
    page.row("Compute capability", || {
        let major = device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(format!("{major}.{minor}"))
    })?;
    page.row("Memory", || {
        Ok(format!("{} free of {}", size(device.free_memory()?), size(device.total_memory()?)))
    })?;

    let mut pool = None;
    page.row("Device pool", || {
        let pool = pool.insert(try_out(Kind::Device, device)?);
        Ok(match pool.mapped_page_size()? {
            Some(page) => format!("mapped pages of {}; idle pages can move", ByteSize(page)),
            None => "slabs, because pages cannot be mapped here; it can fragment".to_owned(),
        })
    })?;
    if let Some(pool) = &pool {
        let (ipc, rdma) = (pool.has(ffi::WEIR_PROPERTY_IPC), pool.has(ffi::WEIR_PROPERTY_RDMA));
        let shares = pool.has(ffi::WEIR_PROPERTY_SHAREABLE);
        page.row("  Sharing", || Ok(choose(shares, "yes", "no: pages cannot be exported here")))?;
        page.row("  IPC handles", || Ok(choose(ipc, "yes", "only with WEIR_BACKING_SLABS")))?;
        page.row("  GPUDirect RDMA", || Ok(choose(rdma, "yes", "no")))?;
        page.row("  Peers", || peers(device))?;
    }
    for (label, kind) in [
        ("Pinned pool", Kind::Pinned),
        ("Driver's pool", Kind::Driver),
        ("Managed memory", Kind::Managed),
    ] {
        page.row(label, || try_out(kind, device).map(|_| "works".to_owned()))?;
    }
    Ok(pool.is_some())
}

/// The devices that can be given access to this one's memory.
fn peers(owner: Device) -> Result<String> {
    let mut peers = Vec::new();
    for ordinal in (0..Device::count()?).filter(|&ordinal| ordinal != owner.ordinal()) {
        if Device::new(ordinal)?.can_access(owner)? {
            peers.push(format!("device {ordinal}"));
        }
    }
    Ok(choose(peers.is_empty(), "none", &peers.join(", ")))
}
