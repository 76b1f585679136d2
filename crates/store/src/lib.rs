//! Content-addressed blobs and raw data, in a folder or on S3.
