//! Leases tasks and runs them within its cores and memory.
