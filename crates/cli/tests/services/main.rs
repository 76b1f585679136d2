//! The service tier: the binary against real Slurm, PostgreSQL, MinIO and Apptainer.
//!
//! Each test starts servers of its own on loopback, and fails if it cannot. They mostly wait, so run many at once,
//! as root, after `deploy/test-cluster/install`:
//!
//!     cargo test --release -p cohortex --test services -- --ignored --test-threads 8

mod allocations;
mod backends;
mod container;
mod coordinator;
mod faults;
mod network;
mod provenance;
mod secrets;
mod servers;
mod site;
#[path = "../support/mod.rs"]
mod support;
