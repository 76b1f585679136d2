//! Tables, row expressions, arrays, images and recordings.
