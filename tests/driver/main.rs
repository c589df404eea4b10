//! What Weir and its tests assume of a driver, and what the simulator must catch. Weir is not used.

mod facts;
mod faults;
mod raw;
mod replacing;
