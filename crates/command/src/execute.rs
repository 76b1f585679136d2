//! One attempt at a call, on a worker.

use std::ffi::{CString, OsString};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cohortex_task::{Cause, Error, Io, Memory, Result, Seconds, anyhow};

use crate::collect::collect;
use crate::container;
use crate::desk::{Desk, Folders, with_desk};
use crate::environment::{Environment, Wanted};
use crate::job::{Call, Code, Image, Output};
use crate::process::{Ending, Streams, Tail};
use crate::stage::Stage;
use crate::template::Piece;

pub fn execute(call: &Call, draws: Range<u64>, io: &Io) -> Result<Vec<Output>> {
    with_desk(io.node().scratch(), |desk| {
        let (setup, node) = (&call.setup, io.node());
        let wanted = Wanted::new(setup, node.gpus());
        if desk.environment.as_ref().is_none_or(|environment| environment.wanted != wanted) {
            let Folders { tmp, out, .. } = &desk.folders;
            desk.environment = Some(Environment::new(wanted, tmp, out, desk.launcher.mark())?);
        }
        let (program, arguments) = command_line(call, &draws, io, desk)?;
        let environment = desk.environment.as_ref().expect("set above");
        let child = desk.launcher.spawn(&program, &arguments, &environment.variables);
        let child = child.map_err(|error| not_started(error, &program))?;

        let mut kept = setup.stdout.is_some().then(|| io.writer());
        let (mut stdout, mut stderr) = (Tail::default(), Tail::default());
        let streams =
            Streams { stdout: kept.as_mut().map_or(&mut stdout as &mut dyn Write, |kept| kept), stderr: &mut stderr };
        let ending = child.wait(streams, setup.means.needs.seconds.map(Duration::from_secs), node)?;

        let outputs = judge(ending, call, io).and_then(|()| {
            setup.outputs.iter().map(|name| collect(io, &desk.folders.out, name)).collect::<Result<Vec<_>>>()
        });
        let mut outputs = outputs.map_err(|error| with_last_words(error, &stdout, &stderr, &environment.secrets))?;
        if let Some(kept) = kept {
            outputs.push(Output(kept.finish()?, false));
        }
        Ok(outputs)
    })
}

/// Stages the inputs, and gives the file to run and its arguments.
fn command_line(call: &Call, draws: &Range<u64>, io: &Io, desk: &mut Desk) -> Result<(PathBuf, Vec<CString>)> {
    let means = &call.setup.means;
    let mut stage = Stage::new(io, &desk.folders.inputs, means.image.is_some());
    let mut paths = Vec::with_capacity(call.inputs.len());
    for (name, entry) in call.inputs.iter() {
        paths.push((&**name, stage.place(entry, &mut desk.staged)?));
    }
    let number = |name: &str| match name {
        "cpus" => Some(u64::from(means.needs.cores)),
        "memory_mb" => Some(io.node().memory().max(means.needs.memory) >> 20),
        "first" => Some(draws.start + 1),
        "count" => Some(draws.end - draws.start),
        "seed" => call.seeds.map(|seeds| seeds.stream(draws.start).word() >> 33),
        _ => None,
    };
    paths.extend([("out", desk.folders.out.clone()), ("tmp", desk.folders.tmp.clone())]);
    let paths_of = |name| paths.iter().filter(move |(input, _)| *input == name).map(|(_, path)| path.as_os_str());

    let mut arguments: Vec<OsString> = Vec::with_capacity(call.arguments.len());
    for argument in call.arguments.iter() {
        if let Some(name) = argument.lone_placeholder().filter(|name| number(name).is_none()) {
            arguments.extend(paths_of(name).map(Into::into));
            continue;
        }
        let mut filled = OsString::new();
        for piece in argument.pieces() {
            match piece {
                Piece::Text(text) => filled.push(text),
                Piece::Placeholder(name) => match number(name) {
                    Some(number) => filled.push(number.to_string()),
                    None => filled.extend(paths_of(name)),
                },
            }
        }
        arguments.push(filled);
    }

    let program = match (means.image.as_deref(), call.arguments[0].literal()) {
        (Some(image), _) => {
            let image: OsString = match image {
                Image::Address(address) => address.into(),
                Image::File(entry) => {
                    stage.in_place(entry)?.map_or_else(|| stage.place(entry, &mut desk.staged), Ok)?.into()
                }
            };
            let runtime = container::runtime()?;
            arguments
                .splice(..0, container::prelude(&runtime, &image, &desk.folders, &stage.targets, means.needs.gpus > 0));
            runtime
        }
        (None, None) if Path::new(&arguments[0]).is_absolute() => arguments[0].clone().into(),
        (None, _) => {
            let keyed = if let Code::Program(digest) = *call.code { Some(digest) } else { None };
            desk.programs.find(
                &arguments[0].to_string_lossy(),
                call.setup.env.get("PATH").map(String::as_str),
                keyed,
            )?
        }
    };
    Ok((program, arguments.into_iter().map(|argument| CString::new(argument.into_vec())).collect::<Result<_, _>>()?))
}

fn not_started(error: io::Error, program: &Path) -> Error {
    let (advice, cause) = match error.raw_os_error().unwrap_or_default() {
        libc::E2BIG => ("; for one folder instead of many arguments, write the input as a list", None),
        libc::EACCES => ("; make it executable with `chmod +x`, or name its interpreter first in `command`", None),
        libc::ENOEXEC => ("; a script needs a `#!` line, or its interpreter first in `command`", None),
        libc::ENOENT => ("; check the interpreter that its `#!` line names, and that the line ends without CR", None),
        // Another task's new process can hold a freshly staged program open for an instant.
        libc::ETXTBSY | libc::EAGAIN | libc::ENOMEM => ("", Some(Cause::Interrupted)),
        _ => ("", None),
    };
    let error = anyhow!("cannot start {}: {error}{advice}", program.display());
    cause.into_iter().fold(error, Error::context)
}

fn judge(ending: Ending, call: &Call, io: &Io) -> Result<()> {
    let name = call.arguments[0].literal().map_or("the program".to_owned(), |name| format!("`{name}`"));
    Err(match ending {
        Ending::Exited(0) => return Ok(()),
        Ending::Exited(status) => anyhow!("{name} ended with status {status}"),
        Ending::Signalled(signal) => anyhow!("{name} was ended by signal {signal}{}", meaning(signal)),
        Ending::TimedOut => {
            let time = Seconds(call.setup.means.needs.seconds.unwrap_or_default());
            anyhow!("{name} was killed at its `time` of {time}")
        }
        Ending::OutOfMemory { peak } => {
            let granted = Some(io.node().memory()).filter(|&granted| granted > 0);
            let granted = granted.map(|bytes| format!(" with {} granted", Memory(bytes))).unwrap_or_default();
            anyhow!("{name} was killed at {}{granted}; raise `memory`", Memory(peak)).context(Cause::OutOfMemory)
        }
        Ending::Interrupted => anyhow!("{name} was stopped").context(Cause::Interrupted),
    })
}

fn meaning(signal: i32) -> &'static str {
    match signal {
        libc::SIGABRT => " (SIGABRT, it aborted)",
        libc::SIGBUS => " (SIGBUS)",
        libc::SIGFPE => " (SIGFPE, an arithmetic error)",
        libc::SIGILL => " (SIGILL, an instruction that this processor lacks)",
        libc::SIGKILL => " (SIGKILL)",
        libc::SIGSEGV => " (SIGSEGV, a segmentation fault)",
        libc::SIGTERM => " (SIGTERM)",
        _ => "",
    }
}

/// Adds the end of what the program wrote to an error that is the program's own.
fn with_last_words(error: Error, stdout: &Tail, stderr: &Tail, secrets: &[Vec<u8>]) -> Error {
    let streams = [("error", stderr), ("output", stdout)].map(|(stream, tail)| (stream, tail.text(secrets)));
    match streams.into_iter().find(|(_, text)| !text.is_empty()) {
        // An error of the store keeps its type, which decides what happens next.
        Some((stream, text)) if error.chain().count() == 1 => anyhow!("{error}; its standard {stream} ends:\n{text}"),
        _ => error,
    }
}
