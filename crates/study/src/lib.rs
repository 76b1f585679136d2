//! The study file: parsing, patterns and errors with their lines.
