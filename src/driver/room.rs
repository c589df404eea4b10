//! How much more host memory this process may touch.
//!
//! Linux gives out addresses freely, and answers the touch of one page too many with its
//! out-of-memory killer. So the machine, the container and the NUMA nodes are asked beforehand.

use super::host::nodes;
use crate::error::{Error, Result};
use crate::size::{Bytes, MIB};
use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Left for the rest of the process, and for what others take between two looks.
const SPARE: usize = 64 * MIB;
/// Pageable memory is checked once for this many bytes.
const PAGEABLE_STEP: usize = 16 * MIB;
/// The kernel keeps up to about one part in this many of a node free for itself.
const KERNELS_SHARE: usize = 128;

/// The number after a key in one of the kernel's tables.
fn figure(table: &str, key: &str) -> Option<usize> {
    table.split_whitespace().skip_while(|word| *word != key).nth(1)?.parse().ok()
}

fn of_machine(key: &str) -> Option<usize> {
    Some(figure(&read_to_string("/proc/meminfo").ok()?, key)? << 10)
}

fn of_node(node: i32) -> Option<usize> {
    let table = read_to_string(format!("/sys/devices/system/node/node{node}/meminfo")).ok()?;
    let caches = ["Active(file):", "Inactive(file):", "SReclaimable:"];
    let cached: usize = caches.iter().filter_map(|key| figure(&table, key)).sum();
    let kept = figure(&table, "MemTotal:")? / KERNELS_SHARE;
    Some((figure(&table, "MemFree:")? + cached).saturating_sub(kept) << 10)
}

/// The nodes that the process's cpuset allows, from a list such as `0-1,4`.
fn allowed_nodes() -> Option<Vec<i32>> {
    let status = read_to_string("/proc/self/status").ok()?;
    let list = status.lines().find_map(|line| line.strip_prefix("Mems_allowed_list:"))?;
    let mut allowed = Vec::new();
    for span in list.trim().split(',') {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        allowed.extend(first.parse::<i32>().ok()?..=last.parse().ok()?);
    }
    Some(allowed)
}

/// What one version of control groups calls its files and figures.
struct Dialect {
    root: &'static str,
    limit: &'static str,
    usage: &'static str,
    caches: &'static [&'static str],
}

const VERSION_1: Dialect = Dialect {
    root: "/sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    caches: &["total_active_file", "total_inactive_file"],
};

const VERSION_2: Dialect = Dialect {
    root: "/sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    caches: &["active_file", "inactive_file", "slab_reclaimable"],
};

/// A control group with a memory limit.
struct Group {
    folder: PathBuf,
    dialect: &'static Dialect,
    limit: usize,
}

fn number_in(file: PathBuf) -> Option<usize> {
    read_to_string(file).ok()?.trim().parse().ok()
}

impl Group {
    /// The process's own and those above it. A container may see its own as the root.
    fn all() -> Vec<Self> {
        let mut groups = Vec::new();
        for line in read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
            let (dialect, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", path] => (&VERSION_2, path),
                [_, kinds, path] if kinds.split(',').any(|kind| kind == "memory") => {
                    (&VERSION_1, path)
                }
                _ => continue,
            };
            groups.extend(Path::new(path.trim_start_matches('/')).ancestors().filter_map(|path| {
                let folder = Path::new(dialect.root).join(path);
                let limit = number_in(folder.join(dialect.limit))?;
                // Version 1 has no word for "no limit", only a huge number.
                (limit < 1 << 62).then_some(Self { folder, dialect, limit })
            }));
        }
        groups
    }

    /// Cached files count as room, but they are slow to add up, so only if `wanted` needs them.
    fn room(&self, wanted: usize) -> usize {
        let usage = number_in(self.folder.join(self.dialect.usage)).unwrap_or(0);
        let mut cached = 0;
        if self.limit.saturating_sub(usage) < wanted {
            let table = read_to_string(self.folder.join("memory.stat")).unwrap_or_default();
            cached = self.dialect.caches.iter().filter_map(|key| figure(&table, key)).sum();
        }
        self.limit.saturating_sub(usage.saturating_sub(cached))
    }
}

/// The lowest memory limit among the process's control groups.
pub fn container_limit() -> Option<usize> {
    Group::all().iter().map(|group| group.limit).min()
}

/// What the kernel could give without swapping, within the container's limit.
pub fn available_memory() -> Option<usize> {
    let groups = Group::all();
    groups.iter().map(|group| group.room(usize::MAX)).chain(of_machine("MemAvailable:")).min()
}

/// The bounds on some memory. Their figures are read anew for each question.
pub struct Room {
    groups: Vec<Group>,
    /// The nodes that the memory must be on, unless those are all the machine's.
    nodes: Vec<i32>,
    swap: usize,
}

impl Room {
    /// For memory that stays in RAM, on the given node if there is one.
    pub fn for_pinned(node: Option<i32>) -> Self {
        let (mut usable, all) = (Vec::new(), nodes().count());
        if all > 1 {
            usable = node.map(|node| vec![node]).or_else(allowed_nodes).unwrap_or_default();
        }
        let nodes = if usable.len() < all { usable } else { Vec::new() };
        Self { groups: Group::all(), nodes, swap: 0 }
    }

    /// Refuses bytes that do not fit. A bound that cannot be read does not bind.
    pub fn require(&self, bytes: usize) -> Result<()> {
        let check = |room: Option<usize>, place: &dyn Fn() -> String| match room
            .map(|room| (room + self.swap).saturating_sub(SPARE))
        {
            Some(room) if bytes > room => Err(Error::OutOfMemory(format!(
                "{} exceeds the {} available {}",
                Bytes(bytes),
                Bytes(room),
                place()
            ))),
            _ => Ok(()),
        };
        for group in &self.groups {
            let place = || format!("under the container's memory limit of {}", Bytes(group.limit));
            check(Some(group.room(bytes + SPARE)), &place)?;
        }
        if !self.nodes.is_empty() {
            let names = || self.nodes.iter().map(i32::to_string).collect::<Vec<_>>().join(" and ");
            let room = self.nodes.iter().map(|&node| of_node(node)).sum();
            check(room, &|| format!("on NUMA node {}", names()))?;
        }
        check(of_machine("MemAvailable:"), &|| "on the host".into())
    }
}

/// As [`Room::require`], for memory that may be swapped, and cheap enough for every small block.
pub fn require_pageable(bytes: usize) -> Result<()> {
    static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
    if UNCHECKED.fetch_add(bytes.min(PAGEABLE_STEP), Relaxed) + bytes < PAGEABLE_STEP {
        return Ok(());
    }
    let swap = of_machine("SwapFree:").unwrap_or(0);
    Room { groups: Group::all(), nodes: Vec::new(), swap }.require(bytes)?;
    UNCHECKED.store(0, Relaxed);
    Ok(())
}
