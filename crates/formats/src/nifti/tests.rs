use std::io::Read;

use proptest::prelude::*;

use super::*;
use crate::grid::Affine;

const GRID: Grid = Grid { shape: [3, 2, 2], affine: Affine::diagonal([-2.0, 3.0, 4.0], [2.0, -3.0, 0.0]) };

fn read(bytes: &[u8]) -> Result<(Image, Vec<String>)> {
    let mut warnings = Vec::new();
    Ok((Reader::open(bytes, |warning| warnings.push(warning))?.read_all()?, warnings))
}

fn counting(count: i16) -> Vec<f32> {
    (0..count).map(f32::from).collect()
}

/// An uncompressed NIfTI-1 file with some bytes replaced.
fn edited(grid: Grid, edits: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    inflated(&write(&Header::new(grid), &counting(12)).unwrap()[..]).unwrap().bytes.read_to_end(&mut bytes).unwrap();
    for (offset, field) in edits {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

/// A header of these fields, whose items are given little-endian, with each item's size.
fn assembled(size: usize, big_endian: bool, fields: &[(usize, usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; size];
    for &(offset, item, field) in [(0, 4, &(size as u32).to_le_bytes()[..])].iter().chain(fields) {
        let place = &mut bytes[offset..][..field.len()];
        place.copy_from_slice(field);
        place.chunks_mut(if big_endian { item } else { 1 }).for_each(<[u8]>::reverse);
    }
    bytes
}

fn shorts(big_endian: bool) -> Vec<u8> {
    (0..12i16).flat_map(|n| if big_endian { n.to_be_bytes() } else { n.to_le_bytes() }).collect()
}

#[test]
fn a_series_reads_back_from_many_gzip_members() {
    let (header, mut file) = (Header { volumes: 2, tr: Some(0.72), space: 4, grid: GRID }, Vec::new());
    write_series(&header, counting(24).chunks(12).map(Ok), &mut file).unwrap();
    let (image, warnings) = read(&file).unwrap();
    assert_eq!((image.header, image.values, warnings), (header, counting(24), vec![]));
    assert!(Reader::open(&file[..], drop).unwrap().read_single().unwrap_err().to_string().contains("2 volumes"));
}

#[test]
fn a_series_packs_its_zeros_and_stores_its_noise() {
    let header = Header { volumes: 2, ..Header::new(Grid { shape: [64, 64, 20], ..GRID }) };
    let noise: Vec<f32> = (0..header.grid.voxels()).map(|voxel| 900.0 + (voxel as f32).sin()).collect();
    let (volumes, mut file) = ([vec![0.0; noise.len()], noise], Vec::new());
    write_series(&header, volumes.iter().map(Ok), &mut file).unwrap();
    assert_eq!((file.len() / header.grid.voxels(), read(&file).unwrap().0.values), (4, volumes.concat()));
}

#[test]
fn nifti_2_is_read_in_both_byte_orders() {
    use bytemuck::cast_slice;
    for big_endian in [false, true] {
        let fields: [(usize, usize, &[u8]); 9] = [
            (4, 1, b"n+2\0"),
            (12, 2, &4i16.to_le_bytes()),
            (16, 8, cast_slice(&[4i64, 3, 2, 1, 2])),
            (104, 8, cast_slice(&[1.0f64, 2.0, 3.0, 4.0, 1500.0])),
            (168, 8, &560i64.to_le_bytes()),
            (176, 8, cast_slice(&[0.5f64, 10.0])),
            (348, 4, &4i32.to_le_bytes()),
            (400, 8, cast_slice(&GRID.affine.0)),
            (500, 4, &18i32.to_le_bytes()),
        ];
        let (image, _) =
            read(&[assembled(540, big_endian, &fields), vec![9; 20], shorts(big_endian)].concat()).unwrap();
        assert_eq!(
            image.header,
            Header { grid: Grid { shape: [3, 2, 1], ..GRID }, volumes: 2, tr: Some(1.5), space: 4 }
        );
        assert_eq!(image.values, counting(12).iter().map(|n| 10.0 + n / 2.0).collect::<Vec<_>>());
    }
}

#[test]
fn analyze_runs_right_to_left_and_says_so() {
    use bytemuck::cast_slice;
    for (origin, shift) in [([2i16, 2, 1], [2.0, -3.0, 0.0]), ([0; 3], [2.0, -1.5, -2.0])] {
        let fields: [(usize, usize, &[u8]); 4] = [
            (40, 2, cast_slice(&[4i16, 3, 2, 2, 1])),
            (70, 2, &4i16.to_le_bytes()),
            (80, 4, cast_slice(&[2.0f32, 3.0, 4.0])),
            (253, 2, cast_slice(&origin)),
        ];
        let (header, data, mut warnings) = (assembled(348, true, &fields), shorts(true), Vec::new());
        let reader = Reader::open_pair(&header[..], &data[..], |warning| warnings.push(warning)).unwrap();
        let image = reader.read_single().unwrap();
        assert_eq!((image.header.grid.affine, image.values), (Affine::diagonal([-2.0, 3.0, 4.0], shift), counting(12)));
        assert!(warnings[0].contains("left and right"));
    }
}

#[test]
fn a_nifti_pair_is_read() {
    let file = edited(GRID, &[(344, b"ni1"), (108, &[0; 4])]);
    let image =
        Reader::open_pair(&file[..348], &file[352..], |warning| panic!("{warning}")).unwrap().read_all().unwrap();
    assert_eq!((image.header.grid, image.values), (GRID, counting(12)));
}

#[test]
fn a_slope_of_zero_or_nan_scales_nothing() {
    for slope in [0.0, f32::NAN] {
        let file = edited(GRID, &[(112, &slope.to_le_bytes()), (116, &7f32.to_le_bytes())]);
        assert_eq!(read(&file).unwrap().0.values, counting(12));
    }
}

#[test]
fn doubt_about_left_and_right_is_never_silent() {
    let (image, warnings) = read(&edited(GRID, &[(280, &2f32.to_le_bytes())])).unwrap();
    assert!(image.header.grid.affine.0[0][0] == 2.0 && warnings[0].contains("mirror images"));
    assert!(read(&edited(GRID, &[(252, &[0; 4])])).unwrap_err().to_string().contains("left and right are unknown"));
}

#[test]
fn broken_files_are_refused_with_the_cause() {
    let (packed, plain) = (write(&Header::new(GRID), &counting(12)).unwrap(), edited(GRID, &[]));
    let mut wrong_sum = packed.clone();
    wrong_sum[packed.len() - 6] ^= 1;
    let cases: [(&[u8], &str); 8] = [
        (&packed[..packed.len() - 3], "truncated"),
        (&packed[..packed.len() / 2], "truncated"),
        (&plain[..plain.len() - 1], "truncated"),
        (&wrong_sum, "damaged"),
        (b"x,y,z\n", "not a NIfTI"),
        (&edited(GRID, &[(70, &[32])]), "not real numbers"),
        (&edited(GRID, &[(42, &[0x7f; 6])]), "limit"),
        (&edited(GRID, &[(280, &[0; 4])]), "no volume"),
    ];
    for (file, cause) in cases {
        let message = read(file).unwrap_err().to_string();
        assert!(message.contains(cause), "{message} lacks {cause}");
    }
}

/// A header with its data, in each layout; a pair's header is first.
fn layouts() -> Vec<[Vec<u8>; 2]> {
    use bytemuck::cast_slice;
    let two: [(usize, usize, &[u8]); 6] = [
        (4, 1, b"n+2\0"),
        (12, 2, &4i16.to_le_bytes()),
        (16, 8, cast_slice(&[4i64, 3, 2, 1, 2])),
        (104, 8, cast_slice(&[1.0f64, 2.0, 3.0, 4.0, 1.5])),
        (344, 4, cast_slice(&[1i32, 1])),
        (400, 8, cast_slice(&GRID.affine.0)),
    ];
    let analyze: [(usize, usize, &[u8]); 3] =
        [(40, 2, cast_slice(&[4i16, 3, 2, 1, 2])), (70, 2, &4i16.to_le_bytes()), (80, 4, cast_slice(&[2.0f32; 3]))];
    let mut all =
        vec![[Vec::new(), edited(GRID, &[])], [Vec::new(), write(&Header::new(GRID), &counting(12)).unwrap()]];
    for big_endian in [false, true] {
        all.push([Vec::new(), [assembled(540, big_endian, &two), vec![0; 4], shorts(big_endian)].concat()]);
        all.push([assembled(348, big_endian, &analyze), shorts(big_endian)]);
    }
    all
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        failure_persistence: None,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_image_is_refused_or_claims_no_more_than_its_file_holds(
        layout in 0..6usize,
        edits in prop::collection::vec((prop_oneof![0..56usize, 0..560usize], prop_oneof![any::<u8>(), Just(0x7f), Just(0xff)]), 1..8),
        kept in prop::option::weighted(0.2, 0..600usize),
    ) {
        let [mut header, mut data] = layouts().swap_remove(layout);
        let (is_pair, is_packed) = (!header.is_empty(), layout == 1);
        let damaged = if is_pair { &mut header } else { &mut data };
        let length = damaged.len();
        edits.into_iter().for_each(|(offset, byte)| damaged[offset % length] = byte);
        damaged.truncate(kept.unwrap_or(length));
        let opened = if is_pair { Reader::open_pair(&header[..], &data[..], drop) } else { Reader::open(&data[..], drop) };
        if let Ok(reader) = opened && reader.require_size(data.len() as u64).is_ok() {
            let Header { grid, volumes, .. } = *reader.header();
            let room = data.len() * if is_packed { 1032 } else { 1 };
            prop_assert!(grid.voxels() * volumes <= room);
            prop_assert!(grid.affine.is_invertible() && grid.reordering_to(&grid.to_ras()).is_some(), "{grid:?}");
            prop_assert!(reader.read_all().map_or(is_packed, |image| image.values.len() == grid.voxels() * volumes));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_qform_written_equals_the_sform(eighths in [0..8, 0..8, 0..8], mirrored: bool) {
        let mut affine = Affine::diagonal([if mirrored { -2.0 } else { 2.0 }, 3.0, 4.0], [5.0, 6.0, 7.0]);
        for (axis, eighths) in eighths.into_iter().enumerate() {
            let (sin, cos) = (f64::from(eighths) * std::f64::consts::FRAC_PI_4).sin_cos();
            let (mut turn, a, b) = (Affine::IDENTITY, (axis + 1) % 3, (axis + 2) % 3);
            (turn.0[a][a], turn.0[a][b], turn.0[b][a], turn.0[b][b]) = (cos, -sin, sin, cos);
            affine = affine.then(&turn);
        }
        let grid = Grid { affine, ..GRID };
        let (image, _) = read(&edited(grid, &[(254, &[0; 2])])).unwrap();
        prop_assert!(image.header.grid.reordering_to(&grid).is_some_and(|reordering| reordering.changes_nothing()));
    }
}
