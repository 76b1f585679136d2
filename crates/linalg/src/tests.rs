use super::*;

fn arbitrary(rows: usize, columns: usize) -> Matrix {
    Matrix::from_fn(rows, columns, |i, j| ((1 + i * columns + j) as f64).powi(2).sin())
}

fn plain_product(a: View, b: View) -> Matrix {
    Matrix::from_fn(a.rows(), b.columns(), |i, j| (0..a.columns()).map(|k| a.at(i, k) * b.at(k, j)).sum())
}

#[track_caller]
fn assert_close(found: &Matrix, expected: &Matrix, tolerance: f64) {
    assert_eq!((found.rows(), found.columns()), (expected.rows(), expected.columns()));
    for (a, b) in found.values().iter().zip(expected.values()) {
        assert!((a - b).abs() < tolerance, "{a} against {b}");
    }
}

fn scale_rows(matrix: &Matrix, scales: &[f64]) -> Matrix {
    Matrix::from_fn(matrix.rows(), matrix.columns(), |i, j| matrix[(i, j)] * scales[i])
}

#[test]
fn products_honour_blocks_and_transposes() {
    let (a, b) = (arbitrary(70, 50), arbitrary(60, 90));
    for (m, k, n) in [(40, 33, 45), (1, 20, 9), (9, 20, 1), (5, 1, 7), (3, 0, 2), (0, 4, 4)] {
        let (left, right) = (a.view().block(3..3 + m, 2..2 + k), b.t().block(5..5 + k, 1..1 + n));
        let expected = plain_product(left, right);
        assert_close(&product(left, right), &expected, 1e-12);

        let mut out = Matrix::zeros(n + 2, m + 1);
        set_product(out.view_mut().t().block(1..m + 1, 2..n + 2), left, right);
        add_product(out.view_mut().t().block(1..m + 1, 2..n + 2), -3.0, left, right);
        assert_close(&out.t().block(1..m + 1, 2..n + 2).to_matrix(), &expected.map(|x| -2.0 * x), 1e-12);
        assert!(out.row(0).iter().all(|&x| x == 0.0));
    }
    assert_close(&gram(&a.map(|x| x as f32)).map(f64::from), &plain_product(a.t(), a.view()), 1e-4);
}

#[test]
fn cholesky_and_lu_invert() {
    let positive = gram(&arbitrary(60, 37));
    let (cholesky, lu) = (Cholesky::new(&positive).unwrap(), Lu::new(positive.view()).unwrap());
    assert_close(&product(&positive, &cholesky.inverse()), &Matrix::identity(37), 1e-10);
    assert!((cholesky.log_determinant() - lu.log_abs_determinant()).abs() < 1e-9);
    let mut sides = product(&positive, &arbitrary(37, 3));
    cholesky.solve(&mut sides);
    assert_close(&sides, &arbitrary(37, 3), 1e-10);

    let general = arbitrary(30, 30);
    assert_close(&product(&general, &Lu::new(general.view()).unwrap().inverse()), &Matrix::identity(30), 1e-9);
    assert!(Cholesky::new(&positive.map(|x| -x)).is_none() && Cholesky::new(&positive.map(|_| f64::NAN)).is_none());
    assert!(Lu::new(Matrix::zeros(3, 3).view()).is_none());
}

#[test]
fn eigenvectors_are_rows_with_the_largest_first() {
    let symmetric = gram(&arbitrary(12, 40));
    let eigen = Eigen::new(&symmetric).unwrap();
    assert!(eigen.values.is_sorted_by(|a, b| a >= b));
    assert_eq!(eigen.rank(1e-10), 12);
    assert_close(&product(eigen.vectors.t(), &scale_rows(&eigen.vectors, &eigen.values)), &symmetric, 1e-10);
    assert!((f64::from(Eigen::new(&symmetric.map(|x| x as f32)).unwrap().values[0]) - eigen.values[0]).abs() < 1e-3);
    assert!(Eigen::new(&symmetric.map(|_| f64::NAN)).is_err());
    assert_eq!(Eigen::new(&Matrix::<f64>::zeros(4, 4)).unwrap().rank(1e-10), 0);
    assert!(Eigen::new(&Matrix::<f64>::zeros(0, 0)).unwrap().values.is_empty());
}

#[test]
fn svd_and_qr_agree_on_least_squares() {
    let (design, targets) = (arbitrary(50, 7), arbitrary(50, 2));
    let svd = Svd::new(design.view()).unwrap();
    assert_close(&product(svd.left.t(), &scale_rows(&svd.right, &svd.values)), &design, 1e-12);
    let by_qr = Qr::new(design.view()).least_squares(targets.view());
    assert_close(&product(&svd.pseudo_inverse(1e-12), &targets), &by_qr, 1e-12);

    let deficient = product(&arbitrary(5, 2), &arbitrary(2, 9));
    let inverse = Svd::new(deficient.view()).unwrap().pseudo_inverse(1e-12);
    assert_close(&product(&deficient, &product(&inverse, &deficient)), &deficient, 1e-12);
}
