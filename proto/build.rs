fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=cohortex.proto");
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]")
        .field_attribute("RunStatus.lineage", "#[serde(skip)]")
        .field_attribute("RunStatus.grid", "#[serde(skip)]")
        .compile_fds(protox::compile(["cohortex.proto"], ["."])?)?;
    Ok(())
}
