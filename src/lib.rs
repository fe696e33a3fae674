pub mod record;
pub mod lang;
pub mod config;
pub mod plan;
