//! Every spillable buffer of a BufferResource, and the order in which they are to move.

use super::block::{Block, Place};
use super::uses::Uses;
use super::{MemoryType, Owner};
use crate::error::Error;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A move that was asked for by a call that did not wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    Spill,
    /// It outlasts the move, until the buffer is acquired or spilled.
    Fetch,
}

/// A buffer that nobody holds or moves stands in at most one, by its last use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    /// On the device, and asked to leave.
    Leaving,
    /// On the device.
    Idle,
    /// On the device, and prefetched.
    Expected,
    /// In pinned or pageable memory.
    Hosted,
    /// Off the device, and asked to come.
    Wanted,
}

pub struct Item {
    pub block: Block,
    pub users: usize,
    pub wish: Option<Wish>,
    /// Whether an errand is about to move it, or is doing so.
    pub is_claimed: bool,
    /// How often it has moved, and the latest copy.
    pub moves: u64,
    pub last_move: Uses,
    /// Why the latest wish came to nothing.
    pub failure: Option<Error>,
    /// Set if it was destroyed during an errand, whose end then frees it.
    pub abandoned: Option<Arc<Owner>>,
    turn: u64,
}

impl Item {
    fn queue(&self) -> Option<Queue> {
        if self.users > 0 || self.is_claimed || self.abandoned.is_some() {
            return None;
        }
        match (&self.block.place, self.wish) {
            (Place::Memory(MemoryType::Device, 0), _) => None,
            (Place::Memory(MemoryType::Device, _), Some(Wish::Spill)) => Some(Queue::Leaving),
            (Place::Memory(MemoryType::Device, _), Some(Wish::Fetch)) => Some(Queue::Expected),
            (Place::Memory(MemoryType::Device, _), None) => Some(Queue::Idle),
            (_, Some(Wish::Fetch)) => Some(Queue::Wanted),
            (Place::Memory(_, 0) | Place::Disk(_), _) => None,
            (Place::Memory(..), _) => Some(Queue::Hosted),
        }
    }

    /// Whether it has a wish that is not yet met, or that a move under way may undo.
    fn is_wishing(&self) -> bool {
        self.wish.is_some() && self.is_claimed
            || matches!(self.queue(), Some(Queue::Leaving | Queue::Wanted))
    }

    pub fn acquire(&mut self) {
        (self.users, self.wish) = (self.users + 1, None);
    }

    /// Ends a wish of this kind, if there is one, in an error.
    pub fn fail(&mut self, wish: Wish, error: &Error) {
        if self.forget(wish) {
            self.failure = Some(error.clone());
        }
    }

    /// Drops a wish of this kind, and says if there was one.
    pub fn forget(&mut self, wish: Wish) -> bool {
        self.wish.take_if(|held| *held == wish).is_some()
    }
}

#[derive(Default)]
struct Queues {
    by_turn: BTreeMap<(Queue, u64), u64>,
    /// Those on the device again, by size and id.
    by_size: BTreeSet<(usize, u64)>,
    wanted_bytes: usize,
    wishing: usize,
}

impl Queues {
    fn enter(&mut self, id: u64, item: &Item) {
        self.wishing += usize::from(item.is_wishing());
        let Some(queue) = item.queue() else { return };
        self.by_turn.insert((queue, item.turn), id);
        match queue {
            Queue::Wanted => self.wanted_bytes += item.block.size,
            Queue::Hosted => {}
            _ => _ = self.by_size.insert((item.block.size, id)),
        }
    }

    fn leave(&mut self, id: u64, item: &Item) {
        self.wishing -= usize::from(item.is_wishing());
        let Some(queue) = item.queue() else { return };
        self.by_turn.remove(&(queue, item.turn));
        match queue {
            Queue::Wanted => self.wanted_bytes -= item.block.size,
            Queue::Hosted => {}
            _ => _ = self.by_size.remove(&(item.block.size, id)),
        }
    }
}

#[derive(Default)]
pub struct Items {
    all: FxHashMap<u64, Item>,
    queues: Queues,
    turns: u64,
}

impl Items {
    pub fn insert(&mut self, block: Block) -> u64 {
        self.turns += 1;
        let item = Item {
            block,
            users: 0,
            wish: None,
            is_claimed: false,
            moves: 0,
            last_move: Uses::default(),
            failure: None,
            abandoned: None,
            turn: self.turns,
        };
        self.queues.enter(self.turns, &item);
        self.all.insert(self.turns, item);
        self.turns
    }

    pub fn contains(&self, id: u64) -> bool {
        self.all.contains_key(&id)
    }

    pub fn get(&self, id: u64) -> &Item {
        &self.all[&id]
    }

    /// Changes an item, and keeps the queues true.
    pub fn change<T>(&mut self, id: u64, change: impl FnOnce(&mut Item) -> T) -> T {
        let item = self.all.get_mut(&id).expect("an item outlives its spillable and its errands");
        self.queues.leave(id, item);
        let result = change(item);
        self.queues.enter(id, item);
        result
    }

    /// As [`Self::change`], and makes it the most recently used.
    pub fn touch(&mut self, id: u64, change: impl FnOnce(&mut Item)) {
        self.turns += 1;
        let turn = self.turns;
        self.change(id, |item| {
            item.turn = turn;
            change(item)
        });
    }

    pub fn remove(&mut self, id: u64) -> Option<Item> {
        self.all.remove(&id).inspect(|item| self.queues.leave(id, item))
    }

    /// The least recently used first.
    pub fn queue(&self, queue: Queue) -> impl Iterator<Item = u64> {
        self.queues.by_turn.range((queue, 0)..=(queue, u64::MAX)).map(|(_, &id)| id)
    }

    /// The least recently used that `accept` takes, of several queues.
    pub fn oldest(&self, queues: &[Queue], accept: impl Fn(u64) -> bool) -> Option<u64> {
        let heads = queues.iter().filter_map(|&queue| self.queue(queue).find(|&id| accept(id)));
        heads.min_by_key(|&id| self.get(id).turn)
    }

    /// Those that could leave the device and are smaller than this, the smallest first.
    pub fn smaller_than(&self, size: usize) -> impl Iterator<Item = u64> {
        self.queues.by_size.range(..(size, 0)).map(|&(_, id)| id)
    }

    pub fn wanted_bytes(&self) -> usize {
        self.queues.wanted_bytes
    }

    pub fn has_wishes(&self) -> bool {
        self.queues.wishing > 0
    }
}
