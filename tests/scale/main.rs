//! Large and unattended runs, on a real scheduler.
