//! A workflow engine for laptops and HPC clusters. ARCHITECTURE.md explains the modules.

pub mod cli;
pub mod config;
pub mod lang;
pub mod manager;
pub mod plan;
pub mod record;
pub mod schedule;
pub mod state;
pub mod steward;
pub mod view;
pub mod worker;
