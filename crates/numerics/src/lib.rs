//! The mathematics that areas share.
