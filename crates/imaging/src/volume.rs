//! An image as the input of a job.

use std::fmt;

use cohortex_formats::nifti::{Image, Reader};
use cohortex_task::{Context, Cx, File, Input, Io, Kind, Later, Result, Source, ensure};
use serde::{Deserialize, Serialize};

/// A `.nii`, or a `.hdr` with its `.img`. It displays as the path that the user knows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VolumeFile {
    header: Option<File>,
    data: File,
    /// SPM's older versions keep an Analyze image's orientation in a `.mat` beside it.
    has_spm_matrix: bool,
}

impl VolumeFile {
    /// The one image of an input that is not per subject, such as a mask.
    pub async fn find(cx: &Cx, input: &Input) -> Result<Later<Self>> {
        Self::of(&cx.source(&cx.find(input, Kind::Volume).await?)?)
    }

    /// Either file of a pair stands for both.
    pub fn of(source: &Source) -> Result<Later<Self>> {
        let Some(ending) = [".hdr", ".img", ".hdr.gz", ".img.gz"].into_iter().find(|end| source.ends_with(end)) else {
            return Ok(source.file().map(|file| Self { header: None, data: file.clone(), has_spm_matrix: false }));
        };
        let stem = &source.name()[..source.name().len() - ending.len()];
        let beside = |extension: &str| {
            let spellings = [extension.to_owned(), format!("{extension}.gz"), extension.to_uppercase()];
            spellings.iter().find_map(|extension| source.beside(&format!("{stem}{extension}")))
        };
        let part = |extension: &str| match ending.starts_with(extension) {
            true => Ok(source.file()),
            false => (beside(extension).map(|other| other.file()))
                .with_context(|| format!("{} needs `{stem}{extension}` beside it", source.path)),
        };
        let has_spm_matrix = beside(".mat").is_some();
        let both = part(".hdr")?.zip(&part(".img")?);
        Ok(both.map(move |(header, data)| Self { header: Some(header.clone()), data: data.clone(), has_spm_matrix }))
    }

    /// Doubts about the image's orientation become the task's warnings. The reader's own errors lack the file.
    pub fn open<'a>(&self, io: &Io<'a>) -> Result<Reader<'a>> {
        let warn = |warning| io.warn(format!("{self}: {warning}"));
        let reader = match &self.header {
            Some(header) => Reader::open_pair(io.reader(header), io.reader(&self.data), warn),
            None => Reader::open(io.reader(&self.data), warn),
        };
        let reader = reader.with_context(|| self.to_string())?;
        reader.require_size(self.data.blob.size).with_context(|| self.to_string())?;
        ensure!(
            !self.has_spm_matrix || reader.header().space != 0,
            "{self} is an Analyze image whose orientation is in the `.mat` beside it; convert it to NIfTI with SPM"
        );
        Ok(reader)
    }

    /// A map or mask.
    pub fn read_single(&self, io: &Io) -> Result<Image> {
        self.open(io)?.read_single().with_context(|| self.to_string())
    }
}

impl fmt::Display for VolumeFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.data.fmt(f)
    }
}
