//! Frames of a video file, decoded by the `ffmpeg` program.

use std::io::{BufRead, BufReader, Read, Seek};
use std::process::{Child, ChildStdout, Command, Stdio};

use cohortex_task::{Context, File, Io, Result, ensure};
use tempfile::NamedTempFile;

pub const ENDINGS: [&str; 10] = [".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ogv", ".y4m"];
/// Only containers of frames: a playlist could make the program read files that are not the task's inputs.
const FORMATS: &str = "mov,avi,matroska,mpeg,mpegvideo,ogg,yuv4mpegpipe";

pub struct Video {
    child: Child,
    frames: BufReader<ChildStdout>,
    complaints: std::fs::File,
    /// Some containers keep their index at the end, so the program needs a file and not a pipe.
    _copy: NamedTempFile,
}

impl Video {
    /// Frames are repeated or dropped if the file's rate is not `fps`, so that their times stay right.
    pub fn open(io: &Io, file: &File, fps: f64) -> Result<Self> {
        let (mut copy, complaints) =
            (NamedTempFile::new_in(io.node().scratch())?, tempfile::tempfile_in(io.node().scratch())?);
        std::io::copy(&mut io.reader(file), &mut copy)?;
        let mut command = Command::new("ffmpeg");
        command.args(["-nostdin", "-v", "error", "-xerror", "-threads", "1", "-protocol_whitelist", "file"]);
        command.args(["-format_whitelist", FORMATS, "-i"]).arg(copy.path());
        command.args(["-map", "0:v:0", "-filter_threads", "1", "-vf", &format!("fps={fps}"), "-pix_fmt", "rgb24"]);
        command.args(["-sws_flags", "accurate_rnd+bitexact", "-threads", "1", "-c:v", "ppm", "-f", "image2pipe", "-"]);
        let mut child = (command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(complaints.try_clone()?).spawn())
            .context(
            "a video needs the `ffmpeg` program on every worker; install it, or save the frames as an array",
        )?;
        let frames = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { child, frames, complaints, _copy: copy })
    }

    /// Appends a frame's red, green and blue levels, and gives its height and width. None at the end.
    pub fn next_frame(&mut self, values: &mut Vec<f32>) -> Result<Option<[usize; 2]>> {
        let mut header = String::new();
        for _ in 0..3 {
            self.frames.read_line(&mut header)?;
        }
        let numbers: Vec<usize> = header.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        let [width, height, 255] = numbers[..] else {
            let (status, mut said) = (self.child.wait()?, Vec::new());
            self.complaints.rewind()?;
            (&self.complaints).take(2000).read_to_end(&mut said)?;
            ensure!(
                status.success() && said.is_empty(),
                "`ffmpeg` cannot decode it: {}",
                String::from_utf8_lossy(&said).trim()
            );
            return Ok(None);
        };
        let mut levels = vec![0; 3 * width * height];
        self.frames.read_exact(&mut levels).context("`ffmpeg` stopped within a frame")?;
        values.extend(levels.into_iter().map(f32::from));
        Ok(Some([height, width]))
    }
}

impl Drop for Video {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
