//! A replay's result, for people and as JSON.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;
use weir::ffi::PoolStatistics;

use crate::gpu::PoolOptions;
use crate::log::Totals;
use crate::pytorch::Device;
use crate::units::size;

pub struct PyTorchFigures {
    device: u64,
    peak_reserved_bytes: u64,
    older_blocks: u64,
}

impl PyTorchFigures {
    pub fn of(device: &Device) -> Self {
        let peak_reserved_bytes = device.peak_reserved_bytes();
        Self { device: device.number, peak_reserved_bytes, older_blocks: device.older_blocks }
    }
}

pub struct Summary {
    pub device: String,
    pub options: PoolOptions,
    pub totals: Totals,
    pub notes: Vec<String>,
    pub pytorch: Option<PyTorchFigures>,
    pub statistics: PoolStatistics,
    pub passes: u32,
    pub last_pass: Duration,
    pub least: Option<u64>,
}

impl Summary {
    fn ns_per_event(&self) -> f64 {
        self.last_pass.as_nanos() as f64 / self.totals.events().max(1) as f64
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let totals = &self.totals;
        let pytorch = self.pytorch.as_ref();
        let object = json!({
            "device": self.device,
            "max_size_bytes": self.options.max_size,
            "compact": self.options.compact,
            "headroom_bytes": self.options.headroom,
            "idle_timeout_seconds": self.options.idle_timeout.map(|time| time.as_secs_f64()),
            "passes": self.passes,
            "events": self.totals.events(),
            "allocations": totals.allocations,
            "frees": totals.frees,
            "streams": totals.streams,
            "failed_allocations": totals.failed_allocations,
            "unmatched_frees": totals.unmatched_frees,
            "cut_off_line": totals.cut_off_line,
            "peak_live_bytes": totals.peak_live_bytes,
            "final_live_bytes": totals.live_bytes,
            "peak_held_bytes": self.statistics.peak_held_bytes,
            "remapped_bytes": self.statistics.remapped_bytes,
            "least_max_size_bytes": self.least,
            "ns_per_event": self.ns_per_event(),
            "snapshot_device": pytorch.map(|figures| figures.device),
            "pytorch_peak_reserved_bytes": pytorch.map(|figures| figures.peak_reserved_bytes),
            "older_blocks": pytorch.map(|figures| figures.older_blocks),
        });
        writeln!(out, "{object:#}")
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let totals = &self.totals;
        let beside_peak = |bytes: u64| match totals.peak_live_bytes {
            0 => size(bytes),
            peak => format!("{}, {:.3} of the peak", size(bytes), bytes as f64 / peak as f64),
        };
        let mut row = |label: &str, value: String| writeln!(out, "{label:<13}{value}");
        row("Device", self.device.clone())?;
        let (allocations, frees) = (totals.allocations, totals.frees);
        row("Events", format!("{} ({allocations} allocate, {frees} free)", self.totals.events()))?;
        row("Streams", totals.streams.to_string())?;
        row("Limit", self.options.max_size.map_or("none".into(), size))?;
        row("Peak live", size(totals.peak_live_bytes))?;
        row("Peak held", beside_peak(self.statistics.peak_held_bytes as u64))?;
        if let Some(PyTorchFigures { device, peak_reserved_bytes, .. }) = self.pytorch {
            row(
                "PyTorch held",
                format!("{}, on its device {device}", beside_peak(peak_reserved_bytes)),
            )?;
        }
        row("Remapped", size(self.statistics.remapped_bytes as u64))?;
        if let Some(least) = self.least {
            row("Least limit", format!("{} (--max-size {least})", beside_peak(least)))?;
        }
        let pass = match self.passes {
            1 => "including the pool's growth".into(),
            passes => format!("in pass {passes}"),
        };
        row("Time", format!("{:.0} ns per event, {pass}", self.ns_per_event()))
    }
}
