//! Schedulers that misbehave.
