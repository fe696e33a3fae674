//! One suite for every executor: the one that `FLOW_TEST_CONFIG` configures, or else the local one.
//! It needs no root and disturbs no other job, so it can be run on a site's own cluster. See docs/testing.md.

#[path = "../common/mod.rs"]
mod common;
mod doctor;
mod failures;
mod folder;
mod jobs;
mod results;
mod sharing;
mod stopping;
mod testbed;
