//! Connections to S3, set up by the usual `AWS_*` variables.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

use crate::StoreError;

/// The bucket and the key of an `s3://` location.
pub(crate) fn split(location: &str) -> Option<(&str, &str)> {
    let rest = location.strip_prefix("s3://")?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

pub(crate) fn connect(bucket: &str) -> Result<Arc<dyn ObjectStore>, StoreError> {
    let instance_role = std::env::var("COHORTEX_S3_INSTANCE_ROLE").is_ok_and(|value| value == "true");
    let mut builder = AmazonS3Builder::from_env();
    require_credentials(&builder, bucket, instance_role)?;
    let endpoint = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    // The engine tries whole tasks again, so a request need not wait out a long outage.
    let retry = RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
    let builder = builder.with_bucket_name(bucket).with_retry(retry);
    let built = builder.with_config(Key::Client(ClientConfigKey::Timeout), "300s").build();
    Ok(Arc::new(built.map_err(|error| StoreError::Refused(format!("s3://{bucket}: {error}")))?))
}

/// Without keys the library would ask the instance-metadata address.
fn require_credentials(builder: &AmazonS3Builder, bucket: &str, instance_role: bool) -> Result<(), StoreError> {
    let has = |key| builder.get_config_value(&key).is_some_and(|value| !value.is_empty());
    let anonymous = builder.get_config_value(&Key::SkipSignature).is_some_and(|value| value == "true");
    if has(Key::AccessKeyId) && has(Key::SecretAccessKey) || anonymous || instance_role {
        return Ok(());
    }
    Err(StoreError::Refused(format!(
        "no credentials for s3://{bucket}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true \
         for a public bucket, or COHORTEX_S3_INSTANCE_ROLE=true on a cloud machine with a role"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_or_an_explicit_choice_will_do() {
        let bare = AmazonS3Builder::new;
        assert!(require_credentials(&bare(), "lab", false).unwrap_err().to_string().contains("AWS_ACCESS_KEY_ID"));
        assert!(require_credentials(&bare().with_access_key_id("id"), "lab", false).is_err());
        assert!(
            require_credentials(&bare().with_access_key_id("id").with_secret_access_key("key"), "lab", false).is_ok()
        );
        assert!(require_credentials(&bare().with_skip_signature(true), "lab", false).is_ok());
        assert!(require_credentials(&bare(), "lab", true).is_ok());
    }
}
