//! The steps and jobs that this binary has.

use cohortex_task::{Catalogue, Digest};

/// The digest of a crate's sources and dependencies, from `build.rs`.
macro_rules! code {
    ($name:literal) => {
        Digest::from_hex(env!(concat!("CODE_cohortex-", $name))).expect("the build script writes hexadecimal")
    };
}

pub fn catalogue() -> Catalogue {
    Catalogue::default()
        // A file's BLAKE3 is the same in every release, so an upgrade reads no raw data again.
        .with(cohortex_store::area(), Digest::default())
        .with(cohortex_toolkit::area(), code!("toolkit"))
        .with(cohortex_report::area(), code!("report"))
        .with(cohortex_command::area(), code!("command"))
        .with(cohortex_behaviour::area(), code!("behaviour"))
        .with(cohortex_eeg::area(), code!("eeg"))
        .with(cohortex_encoding::area(), code!("encoding"))
        .with(cohortex_fmri::area(), code!("fmri"))
        .with(cohortex_meta::area(), code!("meta"))
        .with(cohortex_network::area(), code!("network"))
}
