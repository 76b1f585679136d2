"""NIfTI files, by another library than the one under test."""

from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from sets import created


def write_volume(path: str, values: NDArray[Any], millimetres: float) -> None:
    affine = np.diag([millimetres, millimetres, millimetres, 1.0])
    affine[:3, 3] = -millimetres * (np.array(values.shape[:3]) // 2)
    nibabel.Nifti1Image(values.astype(np.float32), affine).to_filename(created(path))


def volume(path: str) -> NDArray[Any]:
    """Rounded, because a p of 0.05 is slightly more in the file's single precision."""
    return nibabel.Nifti1Image.from_filename(f"out/{path}.nii.gz").get_fdata().round(7)
