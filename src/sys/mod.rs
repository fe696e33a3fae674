//! The clock, the process's identity, and the three file calls that journals rest on. Manager and worker reach them
//! through here, so that the simulation can stand in for them.

mod real;
#[cfg(test)]
mod simulated;

#[cfg(not(test))]
pub use real::*;
#[cfg(test)]
pub use simulated::*;
