//! The gRPC contract between the coordinator, its workers and its clients.
