//! Serving a request from what other arenas have, at the addresses where it lies.

use super::refill::{Refill, Stage};
use super::survey::{Run, Survey};
use crate::error::Result;
use crate::heap::{UNIT, Zone, fit};
use crate::order::Progress;

impl Refill<'_> {
    /// The requester's slot, unless it has none or has no stream.
    fn own_slot(&self, survey: &Survey<'_>) -> Option<usize> {
        let tenant = self.request.tenant()?;
        survey.entries.iter().position(|entry| entry.arena.tenant == Some(tenant))
    }

    /// The idle pages that this stage may take. An active stream keeps a working set, so that
    /// streams do not take the same pages back and forth.
    pub fn available(&self, survey: &Survey<'_>, stage: Stage) -> Vec<Run> {
        let mut runs = survey.idle(&self.supply.backing, stage.progress, self.own_slot(survey));
        if stage.pressed {
            return runs;
        }
        let mut idle = vec![[0; 2]; survey.entries.len()];
        runs.iter().for_each(|run| idle[run.slot][run.zone as usize] += run.range.len());
        runs.retain(|run| {
            let (arena, idle) = (survey.arena(run.slot), idle[run.slot][run.zone as usize]);
            let own = arena.tenant == self.request.tenant();
            let in_use = if self.core.compact { 0 } else { arena.heap.spanned(run.zone) - idle };
            !arena.active
                || idle > arena.ledger.budget() + in_use
                || (own && self.core.compact && self.request.zone() == Zone::Large)
        });
        runs
    }

    /// Takes other arenas' idle pages where they lie: one run that fits, or else several that may join.
    pub fn take_idle(&mut self, stage: Stage) -> Result<Option<usize>> {
        let (backing, request) = (&self.supply.backing, self.request);
        let mut survey = self.core.survey();
        let mut runs = self.available(&survey, stage);
        runs.retain(|run| {
            survey.arena(run.slot).tenant != request.tenant() || run.zone != request.zone()
        });
        let fitting = runs.iter().filter_map(|run| Some((run, fit(&run.range, request.layout)?)));
        let taken: Vec<_> = match fitting.min_by_key(|(run, _)| run.range.len()) {
            // Small blocks go at the far end, out of the way of large ones.
            Some((run, _))
                if request.zone() == Zone::Small && request.layout.alignment() <= UNIT =>
            {
                backing
                    .page_at(run.range.end - request.size())
                    .map(|first| first.start..run.range.end)
                    .into_iter()
                    .collect()
            }
            Some((run, start)) => backing
                .page_at(start + request.size() - 1)
                .map(|last| run.range.start..last.end)
                .into_iter()
                .collect(),
            None => {
                let on_slabs = self.core.upstream.is_some();
                let silent =
                    |run: &&Run| request.zone() == Zone::Large && !survey.arena(run.slot).active;
                let joins = |run: &&Run| {
                    if stage.pressed {
                        on_slabs
                    } else {
                        silent(run) && stage.progress == Progress::Complete
                    }
                };
                runs.iter().filter(joins).map(|run| run.range.clone()).collect()
            }
        };
        if taken.is_empty() {
            return Ok(None);
        }
        let after = survey.cut(&runs, &taken);
        drop(survey);
        self.deliver(&taken, &after)
    }

    /// Reuses large blocks that this stream has freed into other arenas.
    pub fn take_own_frees(&self) -> Option<usize> {
        let (core, request) = (self.core, self.request);
        request.stream.filter(|_| request.zone() == Zone::Large)?;
        let timeline = core.enter(request).ok()?.arena.timeline().clone();
        core.lanes.iter().find_map(|lane| {
            let mut entry = lane.enter();
            let address = entry.arena.revive(
                request.layout,
                None,
                |gate| gate.admits_stream(&timeline),
                &core.counters.pending,
            )?;
            Some(core.count(entry, request.layout, address))
        })
    }

    /// Places the block in a partly used page of any arena and zone. It stays in that arena.
    pub fn borrow(&mut self, stage: Stage) -> Result<Option<usize>> {
        let (core, request) = (self.core, self.request);
        let own = core.enter(request)?.arena.timeline().clone();
        for lane in core.lanes.iter() {
            let mut entry = lane.enter();
            let arena = &mut *entry.arena;
            arena.heap.flush_recent();
            arena.timeline().poll();
            let progress = if request.stream.is_some() && arena.tenant == request.tenant() {
                Progress::Fenced
            } else {
                stage.progress
            };
            let mut blocks = Zone::BOTH
                .into_iter()
                .flat_map(|zone| arena.heap.free_blocks(zone, request.size()));
            let found = blocks.find_map(|node| {
                let mut stretches = arena.stretches(node, progress).into_iter();
                stretches.find_map(|(stretch, number)| {
                    Some((node, fit(&stretch, request.layout)?, number))
                })
            });
            drop(blocks);
            let Some((node, address, number)) =
                found.filter(|_| arena.debts.progress() <= progress)
            else {
                continue;
            };
            let mut after = arena.debts.clone();
            after.add(arena.timeline().ticket(number));
            match request.stream {
                Some((bound, _)) => after.order_before(bound, &own)?,
                None => self.awaits = after,
            }
            arena.heap.take(node, address, request.layout.bytes());
            return Ok(Some(core.count(entry, request.layout, address)));
        }
        Ok(None)
    }
}
