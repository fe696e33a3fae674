//! MPI, GPUs, services, chains and software, on real schedulers.
