//! Digests each crate's sources and dependencies, so that no result outlives the code that made it.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use toml::{Table, Value};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let root = Path::new("../..");
    let read = |name: &str| -> Result<Table> {
        println!("cargo::rerun-if-changed={}", root.join(name).display());
        Ok(fs::read_to_string(root.join(name))?.parse()?)
    };
    let (manifest, lock) = (read("Cargo.toml")?, read("Cargo.lock")?);
    let packages = lock["package"].as_array().ok_or("Cargo.lock lists no packages")?;
    let declared = manifest["workspace"]["dependencies"].as_table().ok_or("the workspace declares no dependencies")?;
    let folder_of = |name: &str| Some(root.join(declared.get(name)?.get("path")?.as_str()?));
    let compiler = Command::new(env::var("RUSTC")?).arg("--version").output()?.stdout;

    for name in declared.keys().filter(|name| folder_of(name).is_some()) {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&compiler);
        for package in closure(name, packages).into_iter().map(|index| &packages[index]) {
            match folder_of(text(package, "name")) {
                Some(folder) => {
                    digest_folder(&folder.join("src"), &mut hasher).and(digest_assets(&folder, &mut hasher))?
                }
                None => _ = hasher.update(text(package, "checksum").as_bytes()),
            }
        }
        println!("cargo::rustc-env=CODE_{name}={}", hasher.finalize());
    }
    Ok(())
}

fn text<'a>(package: &'a Value, key: &str) -> &'a str {
    package.get(key).and_then(Value::as_str).unwrap_or_default()
}

/// The package and all that it depends on, as indices.
fn closure(name: &str, packages: &[Value]) -> BTreeSet<usize> {
    let (mut found, mut wanted) = (BTreeSet::new(), vec![name]);
    while let Some(dependency) = wanted.pop() {
        let mut words = dependency.split(' ');
        let (name, version) = (words.next(), words.next());
        let is_it = |package: &Value| {
            name == Some(text(package, "name")) && version.is_none_or(|version| version == text(package, "version"))
        };
        if let Some(index) = packages.iter().position(is_it).filter(|&index| found.insert(index)) {
            let dependencies = packages[index].get("dependencies").and_then(Value::as_array);
            wanted.extend(dependencies.into_iter().flatten().filter_map(Value::as_str));
        }
    }
    found
}

fn sorted_entries(folder: &Path) -> Result<BTreeSet<std::path::PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Templates and data that the sources include.
fn digest_assets(folder: &Path, hasher: &mut blake3::Hasher) -> Result<()> {
    let is_asset =
        |path: &Path| path.is_dir() && !["src", "tests", "benches", "examples"].iter().any(|name| path.ends_with(name));
    sorted_entries(folder)?.iter().filter(|path| is_asset(path)).try_for_each(|path| digest_folder(path, hasher))
}

fn digest_folder(folder: &Path, hasher: &mut blake3::Hasher) -> Result<()> {
    println!("cargo::rerun-if-changed={}", folder.display());
    for path in sorted_entries(folder)? {
        hasher.update(blake3::hash(path.as_os_str().as_encoded_bytes()).as_bytes());
        if path.is_dir() {
            digest_folder(&path, hasher)?;
        } else {
            hasher.update(blake3::hash(&fs::read(&path)?).as_bytes());
        }
    }
    Ok(())
}
