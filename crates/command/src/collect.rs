//! Stores what a program left in its working folder.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cohortex_task::{Blob, Context, Io, Result, bail, ensure, suggestion};

use crate::job::Output;
use crate::tsv;

pub fn collect(io: &Io, out: &Path, name: &str) -> Result<Output> {
    let path = out.join(name);
    let Ok(found) = path.metadata() else {
        let listed = fs::read_dir(path.parent().unwrap_or(out)).into_iter().flatten().flatten().take(1000);
        let left: Vec<_> = listed.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        let nearest = suggestion(name, left.iter().map(String::as_str));
        bail!("the program ended with status 0, but left no `{name}` in its working folder{nearest}");
    };
    if found.is_file() {
        return Ok(Output(store(io, &path, found.len()).with_context(|| format!("cannot keep `{name}`"))?, false));
    }
    ensure!(found.is_dir() && !tsv::is_table(name), "the program's `{name}` is not a file");
    let mut folder = Folder { io, name, files: Vec::new(), above: vec![(found.dev(), found.ino())] };
    folder.add(&path, "").with_context(|| format!("cannot keep `{name}`"))?;
    folder.files.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(Output(io.put_value(&folder.files)?, true))
}

fn store(io: &Io, path: &Path, size: u64) -> Result<Blob> {
    let mut writer = io.writer();
    io::copy(&mut BufReader::with_capacity(size.clamp(8 << 10, 1 << 20) as usize, File::open(path)?), &mut writer)?;
    writer.finish()
}

/// Links are followed, since what they point to will be gone.
struct Folder<'a> {
    io: &'a Io<'a>,
    name: &'a str,
    files: Vec<(String, Blob)>,
    /// The device and inode of the folders being read, to notice a link back to one.
    above: Vec<(u64, u64)>,
}

impl Folder<'_> {
    fn add(&mut self, folder: &Path, prefix: &str) -> Result<()> {
        let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            let path = folder.join(&name);
            let name = format!("{prefix}{}", name.to_str().with_context(|| format!("{name:?} is not a UTF-8 name"))?);
            match path.metadata() {
                Ok(found) if found.is_file() => {
                    let blob = store(self.io, &path, found.len()).with_context(|| name.clone())?;
                    self.files.push((name, blob));
                }
                Ok(found) if found.is_dir() && !self.above.contains(&(found.dev(), found.ino())) => {
                    self.above.push((found.dev(), found.ino()));
                    self.add(&path, &format!("{name}/"))?;
                    self.above.pop();
                }
                _ => self.io.warn(format!("`{}/{name}` is not kept: it leads to no file or new folder", self.name)),
            }
        }
        Ok(())
    }
}
