//! Refuses arguments that name a file outside the key: after an edit to it, old results would pass for new.

use std::collections::BTreeSet;

use cohortex_task::{Cx, Result, invalid};

use crate::parameters::Command;
use crate::template::{Argument, Piece};

const NO_FILES: [&str; 3] = ["/dev/", "/proc/", "/sys/"];
/// In a container these are the image's, whatever this machine has there.
const IN_IMAGE: [&str; 6] = ["/bin/", "/etc/", "/lib/", "/opt/", "/sbin/", "/usr/"];

/// `arguments` have the models' and the grid's values filled in.
pub fn refuse<'a>(step: &Command, cx: &Cx, arguments: impl Iterator<Item = &'a Argument>) -> Result<()> {
    let patterns: BTreeSet<_> = arguments.filter_map(as_pattern).collect();
    for pattern in &patterns {
        let value = pattern.split_once('=').map(|(_, value)| value);
        for path in [pattern.as_str()].into_iter().chain(value).filter(|path| could_be_read(step, path)) {
            if cx.names_a_file(path) {
                let message = format!(
                    "`{path}` is a file that `inputs` does not declare, so an edit to it would rerun nothing. Declare \
                     it, as in `inputs = {{ script = \"{path}\" }}`, and write `{{script}}`; or set `version`"
                );
                return Err(invalid("command", message));
            }
        }
    }
    Ok(())
}

/// The argument as an input would be written, if it can be.
fn as_pattern(argument: &Argument) -> Option<String> {
    let written = |piece| match piece {
        Piece::Text(text) => (!text.contains(['{', '}', '\n'])).then(|| text.to_owned()),
        Piece::Placeholder(name) => ["subject", "run"].contains(&name).then(|| format!("{{{name}}}")),
    };
    argument.pieces().map(written).collect()
}

fn could_be_read(step: &Command, path: &str) -> bool {
    let under = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    // A bare `{subject}` would match any file.
    let is_label = path.contains('{') && !path.contains(['/', '.']);
    let is_elsewhere = path.starts_with('@') || path.contains("://") || under(&NO_FILES);
    let is_in_image = step.container.is_some() && under(&IN_IMAGE);
    let is_written = step.output_paths().any(|output| output == path);
    !(path.is_empty() || is_label || is_elsewhere || is_in_image || is_written)
}
