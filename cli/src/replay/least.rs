//! Finds the smallest limit under which a log finishes.

use anyhow::{Result, bail};
use bytesize::ByteSize;

use super::{Player, Source};
use crate::gpu::{Gpu, OutOfMemory, PoolOptions};
use crate::progress::Progress;

/// The driver maps memory in multiples of this, so limits between two of them behave alike.
const GRANULE: u64 = 2 << 20;

/// Replays the log on a new pool for each trial. `held` is what a pool took when it did finish.
/// The limit is enough, and the search ends once one `slack` bytes or a granule lower has failed.
pub fn find(
    gpu: &Gpu,
    options: PoolOptions,
    source: &mut dyn Source,
    peak: u64,
    held: u64,
    slack: u64,
    progress: &mut Progress,
) -> Result<u64> {
    search(peak, held, slack, |limit| {
        let activity = format!("trying a limit of {:.3}", ByteSize(limit));
        let mut player = Player::new(gpu, PoolOptions { max_size: Some(limit), ..options })?;
        match player.play(source, progress, &activity) {
            Err(error) if error.is::<OutOfMemory>() => Ok(false),
            outcome => outcome.map(|_| true),
        }
    })
}

fn search(
    peak: u64,
    held: u64,
    slack: u64,
    mut finishes: impl FnMut(u64) -> Result<bool>,
) -> Result<u64> {
    // A limit under one granule bounds live bytes, so it can be as low as the peak.
    if peak == 0 || (peak < GRANULE && finishes(peak)?) {
        return Ok(peak);
    }
    // The answer is usually just over the peak, so look there first, in widening steps.
    let mut failed = (peak - 1) / GRANULE;
    let mut step = (failed / 256).max(1);
    while !finishes((failed + step) * GRANULE)? {
        failed += step;
        step *= 2;
        if failed * GRANULE > 2 * held.max(peak) + 64 * GRANULE {
            bail!("the log fails even under a limit of {} bytes", failed * GRANULE);
        }
    }
    let mut enough = failed + step;
    while enough - failed > (slack / GRANULE).max(1) {
        let middle = failed.midpoint(enough);
        if finishes(middle * GRANULE)? {
            enough = middle;
        } else {
            failed = middle;
        }
    }
    Ok(enough * GRANULE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_granule_that_is_enough_is_found() {
        for peak in [GRANULE, 3 * GRANULE + 256, 13_805 * GRANULE] {
            for waste in [0, 1, 2, 7, 100, 1000] {
                let needed = (peak.div_ceil(GRANULE) + waste) * GRANULE;
                let found = search(peak, needed, 0, |limit| Ok(limit >= needed));
                assert_eq!(found.unwrap(), needed);
            }
        }
    }

    #[test]
    fn slack_saves_trials_and_bounds_the_excess() {
        let (peak, slack) = (13_805 * GRANULE, 14 * GRANULE);
        for waste in [0, 7, 100, 1000] {
            let needed = peak + waste * GRANULE;
            let [(_, exact_trials), (found, trials)] = [0, slack].map(|slack| {
                let mut trials = 0;
                let found = search(peak, needed, slack, |limit| {
                    trials += 1;
                    Ok(limit >= needed)
                });
                (found.unwrap(), trials)
            });
            assert!((needed..needed + slack).contains(&found));
            assert!(trials + 3 <= exact_trials);
        }
    }

    #[test]
    fn the_search_ends_when_no_limit_is_enough() {
        assert!(search(1024, GRANULE, 0, |_| Ok(false)).is_err());
    }
}
