//! Turns an executor's configured limits into the dispatcher's quota.

use super::Quota;
use crate::config::Pool;

/// `own_jobs` are the cluster jobs that the manager itself takes. They have one core each.
pub fn quota_of(pool: &Pool, own_jobs: u32) -> Quota {
    let executor = pool.kind.capabilities();
    let own_jobs = if executor.has_queue { own_jobs } else { 0 };
    Quota {
        executor: pool.kind,
        max_jobs: pool.max_running_jobs().saturating_sub(own_jobs).max(1),
        max_total_cores: pool.limits.max_total_cores.map(|most| most.saturating_sub(own_jobs).max(1)),
        max_array: pool.site().max_array,
        rate: pool.limits.max_submit_rate.filter(|_| executor.has_queue),
        status_interval: pool.limits.status_check_interval.as_secs_f64(),
        machine: if executor.shares_machine { pool.machine() } else { Default::default() },
    }
}
