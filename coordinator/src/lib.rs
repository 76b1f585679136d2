//! Drives plans, leases tasks, records attempts and serves the API.
