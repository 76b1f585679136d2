//! The mean and standard error of arrays that come one at a time.

#[derive(Default)]
pub struct Average {
    count: usize,
    pub mean: Vec<f64>,
    squared_deviations: Vec<f64>,
}

impl Average {
    pub fn add(&mut self, values: &[impl Copy + Into<f64>]) {
        if self.count == 0 {
            (self.mean, self.squared_deviations) = (vec![0.0; values.len()], vec![0.0; values.len()]);
        }
        assert_eq!(values.len(), self.mean.len(), "the arrays have one shape");
        self.count += 1;
        for ((mean, squares), &value) in self.mean.iter_mut().zip(&mut self.squared_deviations).zip(values) {
            let deviation = value.into() - *mean;
            *mean += deviation / self.count as f64;
            *squares += deviation * (value.into() - *mean);
        }
    }

    /// NaN for a single array.
    pub fn standard_error(&self) -> Vec<f64> {
        let count = self.count as f64;
        self.squared_deviations.iter().map(|squares| (squares / (count - 1.0) / count).sqrt()).collect()
    }
}
