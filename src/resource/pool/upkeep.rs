//! Giving memory back unasked: above the release threshold, to restore the card's headroom, and
//! after the idle timeout. One background task does all three, and never uses a context fence.

use super::Parts;
use super::page_store::Store;
use super::reclaim::{Floor, shed};
use crate::order::janitor;
use crate::resource::pool_properties::{PoolProperties, WEIR_UNLIMITED};
use crate::sync::Mutex;
use std::sync::Weak;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long pages in the headroom must be idle before they go back.
const MOMENT: Duration = Duration::from_millis(100);
/// A pool that needs them again within this time is a steady job, and then waits longer than that.
const LONGEST_STEP: Duration = Duration::from_secs(30);

pub struct Upkeep {
    release_threshold: usize,
    initial_size: usize,
    idle_timeout: Option<Duration>,
    /// What the idle timeout leaves, if that is more than the floor.
    kept_when_idle: AtomicUsize,
    pool: Weak<Parts>,
    /// Whether the task exists. It changes only under the store's lock.
    running: AtomicBool,
    /// The trims under way, which want to count what goes back. The last release never ends its.
    trims: AtomicUsize,
    /// Locked only under the store's lock.
    clock: Mutex<Clock>,
}

struct Clock {
    /// When the caches began to watch their idle pages.
    watching_since: Option<Instant>,
    moment: Duration,
    /// When the pages that last went back for the headroom had become idle at the latest.
    gave_way: Option<Instant>,
}

pub struct StandingAside<'a>(&'a Upkeep);

impl Drop for StandingAside<'_> {
    fn drop(&mut self) {
        self.0.trims.fetch_sub(1, Relaxed);
    }
}

impl Upkeep {
    pub fn new(properties: &PoolProperties, pool: Weak<Parts>) -> Self {
        let &PoolProperties { release_threshold, initial_size, idle_timeout, .. } = properties;
        let clock = Mutex::new(Clock { watching_since: None, moment: MOMENT, gave_way: None });
        let (kept_when_idle, running, trims) = Default::default();
        Self {
            release_threshold,
            initial_size,
            idle_timeout,
            kept_when_idle,
            pool,
            running,
            trims,
            clock,
        }
    }

    pub fn keep_when_idle(&self, bytes: usize) {
        self.kept_when_idle.store(bytes, Relaxed);
    }

    /// What the pool keeps unless it is trimmed.
    pub fn floor(&self) -> usize {
        if self.release_threshold == WEIR_UNLIMITED {
            self.initial_size
        } else {
            self.release_threshold
        }
    }

    pub fn pool(&self) -> Weak<Parts> {
        self.pool.clone()
    }

    pub fn stand_aside(&self) -> StandingAside<'_> {
        self.trims.fetch_add(1, Relaxed);
        StandingAside(self)
    }

    /// The release threshold, or a limit that was lowered below what is held.
    fn threshold(&self, store: &Store<'_>) -> usize {
        self.release_threshold.min(store.limit())
    }

    fn has_work(&self, store: &Store<'_>) -> bool {
        let may_idle = self.idle_timeout.is_some() || store.is_tight();
        store.held() > self.threshold(store) || (may_idle && store.held() > self.floor())
    }

    /// Call whenever the pool has grown or its limit has fallen.
    pub fn start_if_needed(&self, store: &Store<'_>) {
        if store.is_tight() {
            let mut clock = self.clock.lock();
            if let Some(step) = clock.gave_way.take().map(|since| since.elapsed()) {
                clock.moment = if step < LONGEST_STEP { 2 * step } else { MOMENT };
            }
        }
        if self.has_work(store) && !self.running.swap(true, Relaxed) {
            let pool = self.pool.clone();
            janitor::add(move |_| pool.upgrade().is_none_or(|pool| pool.upkeep.run(&pool)));
        }
    }

    /// Says whether the task is done.
    fn run(&self, pool: &Parts) -> bool {
        if self.trims.load(Relaxed) > 0 || pool.is_left_to_the_background() {
            return false;
        }
        let mut store = pool.store.lock();
        // A late run of a task that is done must not claim that there still is one.
        if !self.running.load(Relaxed) {
            return true;
        }
        if !self.apply_threshold(pool, &mut store) {
            self.return_idle_pages(pool, &mut store);
        }
        let done = !self.has_work(&store);
        if done {
            self.running.store(false, Relaxed);
            self.clock.lock().watching_since = None;
            pool.caches.holders().for_each(|slot| slot.lock().stop_watching());
        }
        done
    }

    /// Sheds what is above the threshold, and says whether there was any.
    pub fn apply_threshold(&self, pool: &Parts, store: &mut Store<'_>) -> bool {
        let threshold = self.threshold(store);
        let was_above = store.held() > threshold;
        if was_above && let Ok(_relaxed) = pool.relax() {
            // What cannot go now is tried again next time.
            let _ = shed(pool, store, threshold, Floor::NONE);
            // Beside a busy stream's frees, idle pages would get newer fences for ever.
            watch(pool, store, true);
            self.clock.lock().watching_since = None;
        }
        was_above
    }

    /// A page goes back if it is idle from one look to the next.
    fn return_idle_pages(&self, pool: &Parts, store: &mut Store<'_>) {
        let Clock { watching_since, moment, .. } = *self.clock.lock();
        let idle_for = watching_since.map(|since| since.elapsed());
        let has_passed = |time| idle_for.is_some_and(|idle_for| idle_for >= time);
        let timed_out = self.idle_timeout.is_some_and(has_passed);
        if idle_for.is_some() && !timed_out && !(store.is_tight() && has_passed(moment)) {
            return;
        }
        let Ok(_relaxed) = pool.relax() else { return };
        let (held, lacking) = (store.held(), store.headroom_lacking());
        let wanted = if timed_out { self.kept_when_idle.load(Relaxed) } else { usize::MAX };
        let keep = self.floor().max(wanted.min(held.saturating_sub(lacking)));
        let floor = Floor { bytes: self.floor(), keeps_used: true };
        if idle_for.is_some()
            && held > keep
            && shed(pool, store, keep, floor).is_ok_and(|bytes| bytes > 0)
            && lacking > 0
        {
            store.headroom_lacking();
            self.clock.lock().gave_way = watching_since;
        }
        watch(pool, store, false);
        self.clock.lock().watching_since = Some(Instant::now());
    }
}

fn watch(pool: &Parts, store: &Store<'_>, patiently: bool) {
    pool.caches.holders().for_each(|slot| slot.lock().watch(store.smallest_page(), patiently));
}
