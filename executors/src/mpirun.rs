//! The launcher for every executor but Slurm.

use crate::Layout;

/// `mpirun` with `settings` in its environment. Each MPI has flags of its own, and which MPI a job loads isn't known
/// here, so all but the count goes through variables, which the other MPIs ignore.
pub(crate) fn words(layout: &Layout, mut settings: Vec<String>) -> Vec<String> {
    // Open MPI binds by the machine's cores, not the job's: jobs on one node, and a rank's threads, would share a core.
    settings.push("OMPI_MCA_hwloc_base_binding_policy=none".into());
    settings.push("PRTE_MCA_hwloc_default_binding_policy=none".into());
    [vec!["env".into()], settings, vec!["mpirun".into(), "-np".into(), layout.ranks.to_string()]].concat()
}
