use super::*;

const TEN_TWENTY: [&str; 19] = [
    "Fp1", "Fp2", "F7", "F3", "Fz", "F4", "F8", "T7", "C3", "Cz", "C4", "T8", "P7", "P3", "Pz", "P4", "P8", "O1", "O2",
];

fn points() -> Vec<Point> {
    TEN_TWENTY.iter().map(|name| standard_position(name).unwrap()).collect()
}

#[test]
fn neighbours_are_adjacent_and_symmetric() {
    let pairs = neighbours(&points());
    let around = |name| {
        let both_ways = pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
        both_ways.filter(|&(a, _)| TEN_TWENTY[a] == name).map(|(_, b)| TEN_TWENTY[b]).collect::<Vec<_>>()
    };
    assert_eq!(around("C3"), ["F7", "F3", "Fz", "T7", "Cz", "P7", "P3", "Pz"]);
    assert_eq!(around("C4"), ["Fz", "F4", "F8", "Cz", "T8", "Pz", "P4", "P8"]);
    assert_eq!(around("O1"), ["P7", "P3", "Pz", "O2"]);
}

#[test]
fn measured_positions_are_moved_onto_the_unit_sphere() {
    let measured = |axis: usize, sign: f64| points().into_iter().map(move |point| sign * 85.0 * point[axis] + 20.0);
    let table = Table::default()
        .with("name", TEN_TWENTY)
        .with("x", measured(1, 1.0))
        .with("y", measured(0, -1.0))
        .with("z", measured(2, 1.0));
    let sites = Electrodes::from_table(&table, true).unwrap().place(&["f3", "POz"]);
    assert!(
        dot(sites[0].position.unwrap(), standard_position("F3").unwrap()) > 1.0 - 1e-12 && sites[1].position.is_none()
    );
}

#[test]
fn numbered_caps_are_not_taken_for_standard_ones() {
    let names: Vec<_> =
        ["A", "B", "C"].iter().flat_map(|bank| (1..=32).map(move |number| format!("{bank}{number}"))).collect();
    assert!(Electrodes::default().place(&names).iter().all(|site| site.position.is_none()));
}

#[test]
fn splines_recover_a_smooth_field_as_mne_does() {
    let (mut known, field) = (points(), |[x, y, z]: Point| 3.0 + x - 2.0 * y * z);
    let wanted = known.remove(3);
    let weights = interpolation(&known, &[wanted]).unwrap();
    let found: f64 = weights.row(0).iter().zip(&known).map(|(weight, &point)| weight * field(point)).sum();
    assert!((found - field(wanted)).abs() < 0.1, "{found} against {}", field(wanted));

    // mne.channels.interpolation._make_interpolation_matrix([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [[0.6, 0, 0.8]])
    let weights = interpolation(&[[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]], &[[0.6, 0.0, 0.8]]).unwrap();
    assert!(
        weights
            .row(0)
            .iter()
            .zip([0.46257852, -0.12779261, 0.66521409])
            .all(|(found, expected)| (found - expected).abs() < 1e-7)
    );
}
