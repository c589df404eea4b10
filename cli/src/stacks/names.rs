//! Turns recorded addresses into the frames that a report shows.

use rustc_hash::FxHashMap;

use super::binary::{Binary, Identity, Place};
use crate::profile::{FrameId, StackId, Stacks};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BinaryId(usize);

enum Contents {
    /// One of Weir's libraries, which is not even read.
    Weir,
    Readable(Box<Binary>),
    Unreadable,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// In Weir's headers, or in a copy of Weir that a Rust program has inside it.
    Weir,
    /// Rust's standard library, whose frames lie between those of such a copy.
    Rust,
    /// A function of the CUDA runtime's API, such as `cudaMalloc`.
    RuntimeEntry,
    Other,
}

#[derive(Clone, Copy)]
struct Named {
    id: FrameId,
    role: Role,
    binary: Option<BinaryId>,
}

/// Each file is read once, and each address looked up once, however many processes have it.
#[derive(Default)]
pub struct Names {
    ids: FxHashMap<Identity, BinaryId>,
    binaries: Vec<(String, Contents)>,
    calls: FxHashMap<(Option<BinaryId>, u64), Vec<Named>>,
    /// On the files that could not be read.
    pub notes: Vec<String>,
}

impl Names {
    pub fn binary(&mut self, identity: Identity) -> BinaryId {
        *self.ids.entry(identity).or_insert_with_key(|identity| {
            let name = identity.path.file_name().unwrap_or_default().to_string_lossy();
            let contents = if name == "libweir_run.so" || name.starts_with("libweir.so") {
                Contents::Weir
            } else {
                Binary::open(identity).map(Box::new).map(Contents::Readable).unwrap_or_else(
                    |cause| {
                        self.notes
                            .push(format!("Calls in {name} are shown as addresses: {cause}."));
                        Contents::Unreadable
                    },
                )
            };
            self.binaries.push((identity.path.to_string_lossy().into(), contents));
            BinaryId(self.binaries.len() - 1)
        })
    }

    /// Takes each call's file and address, innermost first.
    pub fn stack(
        &mut self,
        calls: impl Iterator<Item = (Option<BinaryId>, u64)>,
        stacks: &mut Stacks,
    ) -> StackId {
        let mut frames = Vec::new();
        for (binary, address) in calls {
            let look_up = || name(binary.map(|id| (id, &self.binaries[id.0])), address, stacks);
            frames.extend_from_slice(self.calls.entry((binary, address)).or_insert_with(look_up));
        }
        let shown =
            below_the_runtime(below_weir(&frames)).iter().filter(|it| it.role != Role::Weir);
        stacks.add_stack(&Vec::from_iter(shown.map(|frame| frame.id)))
    }
}

fn name(
    binary: Option<(BinaryId, &(String, Contents))>,
    address: u64,
    stacks: &mut Stacks,
) -> Vec<Named> {
    let Some((binary, (path, contents))) = binary else {
        let id = stacks.add_frame("[code in no file]", "", 0);
        return vec![Named { id, role: Role::Other, binary: None }];
    };
    let places = match contents {
        Contents::Weir => Vec::new(),
        Contents::Readable(binary) => binary.places(address),
        Contents::Unreadable => vec![Place::default()],
    };
    // Rust may describe an inlined function without its crate.
    let is_weirs = places.last().is_some_and(|outer| role_of(outer) == Role::Weir);
    let named = |place: Place| {
        let is_rust = place.source.as_ref().is_some_and(|(file, _)| file.ends_with(".rs"));
        let role = if is_weirs && is_rust { Role::Weir } else { role_of(&place) };
        let function = place.function.unwrap_or_else(|| format!("{address:#x}"));
        let (file, line) = place.source.as_ref().map_or((path, 0), |(file, line)| (file, *line));
        Named { id: stacks.add_frame(&function, file, line), role, binary: Some(binary) }
    };
    places.into_iter().map(named).collect()
}

fn role_of(Place { function, source }: &Place) -> Role {
    let function = function.as_deref().unwrap_or_default();
    let file = source.as_ref().map_or("", |(file, _)| file);
    let is_in = |scope| function.trim_start_matches('<').starts_with(scope);
    let after_cuda = function.strip_prefix("cuda").unwrap_or_default();
    let is_entry = after_cuda.starts_with(char::is_uppercase) && !after_cuda.contains('(');
    if is_in("weir::") || function.contains(" as weir::") || file.contains("/include/weir/") {
        Role::Weir
    } else if file.starts_with("/rustc/") || ["core::", "std::", "__rust"].into_iter().any(is_in) {
        Role::Rust
    } else if is_entry && (source.is_none() || function.starts_with("cudaMalloc")) {
        Role::RuntimeEntry
    } else {
        Role::Other
    }
}

fn below_weir(frames: &[Named]) -> &[Named] {
    let inner = frames.iter().take_while(|it| matches!(it.role, Role::Weir | Role::Rust)).count();
    let last = frames[..inner].iter().rposition(|frame| frame.role == Role::Weir);
    &frames[last.map_or(0, |last| last + 1)..]
}

/// From `cudaMalloc` or the like outwards. The runtime's inner functions have no useful names.
fn below_the_runtime(frames: &[Named]) -> &[Named] {
    let mut inner = frames.iter().take_while(|frame| frame.binary == frames[0].binary);
    &frames[inner.position(|frame| frame.role == Role::RuntimeEntry).unwrap_or(0)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is a binary's number and a function without a source line.
    fn first_shown(frames: &[(usize, Option<&str>)]) -> usize {
        let id = Stacks::default().add_frame("", "", 0);
        let frames = Vec::from_iter(frames.iter().map(|&(binary, function)| {
            let role = role_of(&Place { function: function.map(Into::into), source: None });
            Named { id, role, binary: Some(BinaryId(binary)) }
        }));
        frames.len() - below_the_runtime(&frames).len()
    }

    #[test]
    fn a_stack_starts_at_the_runtimes_entry_only_if_the_frames_within_are_the_runtimes() {
        let (entry, main) = (Some("cudaMalloc"), Some("main"));
        assert_eq!(first_shown(&[(0, None), (0, Some("__cudart123")), (0, entry), (1, main)]), 2);
        assert_eq!(first_shown(&[(1, None), (0, None), (0, entry), (1, main)]), 0);
        assert_eq!(first_shown(&[(1, Some("grow")), (1, Some("cudaHelper(int)")), (1, main)]), 0);
    }
}
