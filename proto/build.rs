fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=cohortex.proto");
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]")
        .compile_fds(protox::compile(["cohortex.proto"], ["."])?)?;
    Ok(())
}
