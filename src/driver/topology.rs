//! How much memory the host has.

/// The size of a NUMA node. Without NUMA the whole machine is one node.
pub fn memory_of_node(node: i32) -> usize {
    let listed = || {
        let text =
            std::fs::read_to_string(format!("/sys/devices/system/node/node{node}/meminfo")).ok()?;
        let figure = text.split_once("MemTotal:")?.1.split_whitespace().next()?;
        Some(figure.parse::<usize>().ok()? << 10)
    };
    // SAFETY: the calls take no pointers.
    listed().unwrap_or_else(|| unsafe {
        libc::sysconf(libc::_SC_PHYS_PAGES) as usize * libc::sysconf(libc::_SC_PAGESIZE) as usize
    })
}
