//! What a run did with its memory: the model that a report draws, whichever file it came from.
//!
//! Events are summed up as they arrive, so memory follows the live blocks and the distinct stacks.

mod part;
mod series;
mod stacks;
#[cfg(test)]
mod tests;

pub use part::{Block, Failure, Moment, Origin, Part, Stream, Tally, When};
pub use series::{Curve, Series};
pub use stacks::{Frame, FrameId, StackId, Stacks};

#[derive(Default)]
pub struct Profile {
    /// The page's heading: a file's name, or a command line.
    pub title: String,
    /// Sentences that the reader must see first, such as how the program ended.
    pub notes: Vec<String>,
    pub stacks: Stacks,
    /// One for each process and device.
    pub parts: Vec<Part>,
}
