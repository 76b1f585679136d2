//! Concrete functions over faer, in a crate apart because they compile slowly.
