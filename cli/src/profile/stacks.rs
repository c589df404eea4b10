//! Call stacks. Each distinct frame and each distinct stack is kept once.

use std::hash::Hash;
use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Demangled. Where there is no symbol, an offset such as `0x1a2b`.
    pub function: Rc<str>,
    /// The source file or, without debug information, the binary. It may be empty.
    pub file: Rc<str>,
    /// 0 if unknown.
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(u32);

/// The default is the stack with no frames, for a block whose origin was not recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(u32);

impl FrameId {
    /// Its place in `Stacks::all_frames`.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

type Set<T> = IndexSet<T, FxBuildHasher>;

pub struct Stacks {
    names: Set<Rc<str>>,
    frames: Set<Frame>,
    stacks: Set<Box<[FrameId]>>,
}

impl Default for Stacks {
    fn default() -> Self {
        let stacks = Set::from_iter([Box::default()]);
        Self { names: Set::default(), frames: Set::default(), stacks }
    }
}

/// The place of a value in a set, which copies the value only if it is new.
pub(super) fn place_in<Kept, Value>(set: &mut Set<Kept>, value: &Value) -> usize
where
    Kept: Eq + Hash + std::borrow::Borrow<Value> + for<'a> From<&'a Value>,
    Value: Eq + Hash + ?Sized,
{
    set.get_index_of(value).unwrap_or_else(|| set.insert_full(value.into()).0)
}

impl Stacks {
    pub fn add_frame(&mut self, function: &str, file: &str, line: u32) -> FrameId {
        let [function, file] = [function, file].map(|name| {
            let place = place_in(&mut self.names, name);
            self.names[place].clone()
        });
        FrameId(self.frames.insert_full(Frame { function, file, line }).0 as u32)
    }

    /// The innermost frame, the one that allocates, comes first.
    pub fn add_stack(&mut self, frames: &[FrameId]) -> StackId {
        StackId(place_in(&mut self.stacks, frames) as u32)
    }

    pub fn frame(&self, frame: FrameId) -> &Frame {
        &self.frames[frame.index()]
    }

    /// Innermost first.
    pub fn frames_of(&self, stack: StackId) -> &[FrameId] {
        &self.stacks[stack.0 as usize]
    }

    pub fn all_frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter()
    }
}
